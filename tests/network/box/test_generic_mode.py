"""Generic mode, whose XDP program must not be one for frames of several buffers."""

import re

import pytest

from services import Raw
from testbed import WEIR
from workers import ROUTINE_DROPS


@pytest.mark.guest
@pytest.mark.parametrize("mtu", [1500, 9000])
def test_both_jobs_fill_the_mtu(make_bed, mtu):
    bed = make_bed(mtu=mtu).port_per_host(2, gro=False).attach("--mode", "generic")
    raw = Raw(bed, *bed.hosts)
    for length in 1, 1000, mtu - 33:
        raw.echo(body=bytes(length))
    bed.add_job(2).serve().allreduce(2, "i32:sum:99999")
    # Workers send their batches over the veths whole, and get their results so.
    assert set(bed.drops()) <= ROUTINE_DROPS and bed.box.packets("batches")


def test_only_native_mode_gets_the_frags_flag(bed, other_weir, tmp_path):
    """Few kernels show the harm, so this looks at what each interface is given."""
    def flagged(weir, *words):
        bed.box.run("strace", "-e", "bpf", "-o", tmp_path / "calls", weir, *words,
                    ASAN_OPTIONS="detect_leaks=0")
        loads = re.findall(r'BPF_PROG_LOAD.*prog_flags=(\w+)[^,]*, prog_name="weir_xdp".* = \d',
                           (tmp_path / "calls").read_text())
        return [flags != "0" for flags in loads]

    bed.port_per_host(1)
    assert flagged(WEIR, "attach", "port0", "--mode", "generic") == [False]
    # An upgrade first tries the native program.
    assert flagged(other_weir, "attach", "port0") == [True, False]
