"""Making a standard testbed's network worse, for the benchmarks. Many kernels lack netem, so the
work is done by tests/bench/impair.bpf.c and by a relay, tests/bench/delay_bench.c."""

import json

from .standard import StandardTestbed
from .system import BUILD

RELAY = "127.0.0.1:9347"


def load_programs(bed: StandardTestbed, folder: str) -> str:
    """Pins the programs in that folder of the BPF file system, and their maps in FOLDER-maps."""
    # The paths are relative, since libbpf would turn the dot in the full ones into an underscore.
    bed.box.run("env", "-C", bed.bpffs, "bpftool", "prog", "loadall",
                BUILD / "tests/bench/impair.bpf.o", folder, "pinmaps", f"{folder}-maps")
    return f"{bed.bpffs}/{folder}"


def lose_packets(bed: StandardTestbed) -> None:
    """Drops one packet in a hundred, each way. It needs the wiring 'ports' and a single box."""
    downward = load_programs(bed, "down")
    for worker in bed.workers:
        worker.run("tc", "qdisc", "add", "dev", "eth0", "clsact")
        worker.run("tc", "filter", "add", "dev", "eth0", "ingress", "bpf", "direct-action",
                   "pinned", f"{downward}/spoil")
        # On the box, the program that drops takes the place of Weir's, and calls it for the rest.
        link, = json.loads(bed.box.run("ip", "-j", "link", "show", "dev", worker.name).stdout)
        upward = load_programs(bed, worker.name)
        bed.box.run("bpftool", "map", "update", "pinned", f"{upward}-maps/next_program",
                    "key", 0, 0, 0, 0, "value", "id", link["xdp"]["prog"]["id"])
        bed.box.run("ip", "-force", "link", "set", "dev", worker.name, "xdpdrv",
                    "pinned", f"{upward}/lose")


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
