"""make deb."""

import re
from pathlib import Path

from jobs import check_allreduce, check_sharding, on_both_workers, start_box
from products import AS_NOBODY, files_in, run, scratch_system

NAMES = "weir", "libweir1", "libweir-dev", "libweir-mpi", "libnccl-net-weir"


def depends(deb):
    return set(re.findall(r"(?:^|, )([^\s,]+)", run("dpkg-deb", "-f", deb, "Depends")))


def test_workers_need_no_bpf_and_nobody_needs_clang(products):
    assert depends(products.deb("libweir1")) == {"libc6", "libsodium23"}
    assert depends(products.deb("libweir-dev")) == {"libweir1", "libsodium-dev"}
    assert depends(products.deb("libweir-mpi")) == {"libc6", "libsodium23"}
    assert depends(products.deb("libnccl-net-weir")) == {"libc6", "libsodium23"}
    box = depends(products.deb("weir"))
    assert "libbpf1" in box and not re.search("clang|llvm|bpftool", " ".join(box))


def test_lintian_has_no_warning(products):
    run(*AS_NOBODY, "lintian", "--fail-on", "error,warning", *map(products.deb, NAMES), HOME="/")


def test_both_jobs_run_from_the_packages(products, bed, tmp_path):
    with scratch_system() as changes:
        # Indexing the machine's man pages is slow, and a minimal image may drop ours.
        Path("/var/lib/man-db/auto-update").unlink(missing_ok=True)
        run("dpkg", "--path-include=*", "--install", *map(products.deb, NAMES))
        assert not [name for name in files_in(changes / "etc") if "weir" in name]
        assert f"commit: {products.commit[:12]}\n" in run("/usr/bin/weir", "--version")

        start_box(bed, "/usr/bin/weir", Path("/usr/share/doc/weir/examples/weir.ini"), tmp_path)
        check_sharding(bed, "/usr/bin/weir")
        check_allreduce(bed, "/usr/share/man/man3/weir_allreduce.3.gz", tmp_path)
        outputs = on_both_workers(bed, *AS_NOBODY, "/usr/bin/weir", "bench", "allreduce",
                                  "-e", "4K", "--json")
        assert all(output.startswith("{") and "error" not in output for output in outputs)
        assert not run("true", LD_PRELOAD="libweir-mpi.so libweir-mpich.so")
        assert not run("true", LD_PRELOAD="libnccl-net-weir.so")

        run("dpkg", "--purge", *NAMES)
        assert not run("find", changes / "usr", changes / "etc", "-name", "*weir*",
                       "!", "-type", "c")
