"""libweir.so against the stored description of its ABI."""

import re
import shutil
import subprocess
import xml.etree.ElementTree as xml

import pytest

from fixtures import FIXTURES, RECORDING, load, store
from testbed import BUILD, ROOT, WORKER

LIBRARY = (BUILD / "libweir.so").resolve()
STORED = FIXTURES / "abi" / f"{LIBRARY.name}.xml"


def describe(library, include):
    """Only what the public headers show, and nothing of this machine."""
    text = subprocess.check_output(
        ["abidw", "--headers-dir", include / "weir", "--drop-private-types",
         "--exported-interfaces-only", "--no-architecture", "--no-corpus-path",
         "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed", "--type-id-style", "hash",
         library], text=True)
    assert "name='timeout_ms'" in text, f"{library} was built without -g"
    return text


def size_tagged(tree):
    return [struct for struct in tree.iter("class-decl")
            if (first := struct.find("data-member/var-decl")) is not None
            and first.get("name") == "sz"]


def without_appended(old, new):
    """
    The new description, less the fields after the old end of each size-tagged struct. abidiff can
    be told to allow those, but then it overlooks other changes to the same structs.
    """
    sizes = {struct.get("name"): int(struct.get("size-in-bits"))
             for struct in size_tagged(xml.fromstring(old))}
    tree = xml.fromstring(new)
    for struct in size_tagged(tree):
        size = sizes.get(struct.get("name"))
        if size and int(struct.get("size-in-bits")) > size:
            struct.set("size-in-bits", str(size))
            for member in struct.findall("data-member"):
                if int(member.get("layout-offset-in-bits")) >= size:
                    struct.remove(member)
    return xml.tostring(tree, encoding="unicode")


def breaks(old, new, folder):
    """abidiff's report, or nothing if programs built for the old one work with the new."""
    (folder / "old.xml").write_text(old)
    (folder / "new.xml").write_text(without_appended(old, new))
    done = subprocess.run(["abidiff", "--no-added-syms", "old.xml", "new.xml"], cwd=folder,
                          capture_output=True, text=True)
    assert not done.returncode & 3 and not done.stderr, done.stderr
    return done.stdout if done.returncode else ""


@pytest.mark.smoke
def test_the_library_keeps_its_abi(tmp_path):
    now = describe(LIBRARY, ROOT / "include")
    if RECORDING:
        store(STORED, now)
    report = breaks(load(STORED), now, tmp_path)
    assert not report, report


def test_no_function_is_added_to_a_version_that_was_released():
    """Else an older library would pass the loader's check, and fail at the first such call."""
    old, new = ({(symbol.get("name"), symbol.get("version"))
                 for symbol in xml.fromstring(text).iter("elf-symbol")}
                for text in (load(STORED), describe(LIBRARY, ROOT / "include")))
    released = {version for _, version in old}
    assert not [name for name, version in new - old if version in released]


def build_part(folder, changes):
    """Describes a library of just comm.c, which has the communicator's functions."""
    shutil.copytree(ROOT / "include", folder / "include")
    for name in "comm.c", "libweir.map":
        shutil.copy(ROOT / "user/lib" / name, folder)
    for name, old, new in changes:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))
    subprocess.run(["cc", "-g", "-w", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Iinclude",
                    f"-I{ROOT}/user", "-Wl,--version-script=libweir.map", "comm.c",
                    "-o", "part.so"], cwd=folder, check=True)
    return describe(folder / "part.so", folder / "include")


HEADER = "include/weir/weir.h"
APPENDED = HEADER, "};\n\nint weir_comm_stats", "uint64_t more;\n};\n\nint weir_comm_stats"
PLANTED = {
    "a field appended": (None, [APPENDED]),
    "a function added": (None, [("libweir.map", "global:", "global: weir_new;"),
                                ("comm.c", "\nint weir_comm_rank",
                                 "\nvoid weir_new(void) {}\nint weir_comm_rank")]),
    "a field inserted": ("weir_stats", [(HEADER, "uint64_t calls;", "uint64_t more, calls;")]),
    "a field narrowed, and one appended": (
        "weir_stats", [APPENDED, (HEADER, "uint64_t retransmissions", "uint32_t retransmissions")]),
    "fields swapped": ("weir_comm_opts", [(HEADER, "int rank, size;", "int size, rank;")]),
    "a function removed": ("weir_comm_rank", [("libweir.map", "weir_comm_rank;", "")]),
    "a result widened": ("weir_comm_size", [(name, "int weir_comm_size", "long weir_comm_size")
                                            for name in (HEADER, "comm.c")]),
    "a constant renumbered": ("WEIR_PRECISION", [(HEADER, "WEIR_PRECISION_BLOCK = 1",
                                                  "WEIR_PRECISION_BLOCK = 9")]),
}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return build_part(tmp_path_factory.mktemp("unchanged"), [])


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_change_is_judged_rightly(unchanged, tmp_path, name):
    culprit, changes = PLANTED[name]
    changed = build_part(tmp_path, changes)
    report = breaks(unchanged, changed, tmp_path)
    assert changed != unchanged and (culprit in report if culprit else not report), report


@pytest.mark.unsanitized  # The sanitizers add symbols.
def test_the_library_exports_just_its_headers_functions_to_c_and_cxx(tmp_path):
    headers = sorted((ROOT / "include/weir").glob("*.h"))
    declared = {name for header in headers
                for name in re.findall(r"^(?!typedef)\w.*\b(weir_\w+)\(", header.read_text(), re.M)}
    listing = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "libweir.so"],
                                      text=True)
    later = dict.fromkeys(("weir_comm_defer_starts", "weir_comm_set_timeout", "weir_host_id",
                           "weir_wait_for"), "WEIR_1.1")
    assert {line.split()[2] for line in listing.splitlines()} == {
        "WEIR_1", *later.values(), *(f"{name}@@{later.get(name, 'WEIR_1')}" for name in declared)}

    source = tmp_path / "user.cc"
    source.write_text("".join(f"#include <weir/{header.name}>\n" for header in headers)
                      + "int main() { return weir_barrier(nullptr) >= 0; }\n")
    subprocess.run(["c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", source,
                    f"-I{ROOT}/include", BUILD / "libweir.a", "-o", tmp_path / "user"], check=True)
    subprocess.run([tmp_path / "user"], check=True)


@pytest.mark.parametrize("library", ["libweir.so", "libweir.a"])
def test_the_library_shows_only_its_api(bed, library):
    flags = ["-D"] if library.endswith(".so") else []
    names = bed.box.run("nm", *flags, "-g", "--defined-only", "-j", BUILD / library).stdout.split()
    assert "weir_allreduce" in " ".join(names)
    assert [name for name in names if not name.lower().startswith(("weir_", "libweir"))] == []
    assert "bpf" not in bed.box.run("ldd", BUILD / "libweir.so", WORKER).stdout
