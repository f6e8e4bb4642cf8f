"""Making a standard testbed's network worse, for the benchmarks. Many kernels lack netem, so the
work is done by tests/bench/impair.bpf.c and by a relay, tests/bench/delay_bench.c."""

from .standard import StandardTestbed
from .system import BUILD

RELAY = "127.0.0.1:9347"


def load_programs(bed: StandardTestbed, folder: str) -> str:
    """Pins the programs in that folder of the BPF file system."""
    # The paths are relative, since libbpf would turn the dot in the full ones into an underscore.
    bed.box.run("env", "-C", bed.bpffs, "bpftool", "prog", "loadall",
                BUILD / "tests/bench/impair.bpf.o", folder)
    return f"{bed.bpffs}/{folder}"


def lose_packets(bed: StandardTestbed) -> None:
    """Loses one packet in a hundred, each way."""
    folder = load_programs(bed, "loss")
    for worker in bed.workers:
        worker.run("tc", "qdisc", "add", "dev", "eth0", "clsact")
        for side in "ingress", "egress":
            worker.run("tc", "filter", "add", "dev", "eth0", side, "bpf", "direct-action",
                       "pinned", f"{folder}/spoil")


def mark_packets(bed: StandardTestbed) -> None:
    """Sets the ECN mark on the way to the box, when a link of 500 Mbit/s would have a queue."""
    bed.switch.run("tc", "qdisc", "add", "dev", "box", "clsact")
    bed.switch.run("tc", "filter", "add", "dev", "box", "egress", "bpf", "direct-action",
                   "pinned", f"{load_programs(bed, 'ecn')}/mark")


def delay_workers(bed: StandardTestbed, microseconds: int) -> None:
    """Adds that much to the round trip of each worker that takes RELAY for the box's address."""
    for worker in bed.workers:
        bed.start_daemon(worker, BUILD / "tests/bench/delay_bench", RELAY, worker.box_addr,
                         microseconds, log=f"relay-{worker.name}")
