"""The parts "collnet" and "nccl-net" of scripts/bench: the NCCL plugin, with no GPU.

The tools of the plugin's tests stand in for NCCL's proxy, so the staging on a GPU is not timed.
"""

import json
import tempfile

from weir_testbed import BUILD, Settings, StandardTestbed
from weir_testbed.ranks import on_workers
from weir_testbed.system import need_built

from .results import Results
from .runner import KIB, MIB, RUN_SECONDS, Options, json_lines
from .tables import Table, percent, ratio, with_range
from .targets import Target, table

PLUGIN = "libnccl-net-weir.so"
LINK_MBIT = 500
# Each run sums this much, which takes about a second.
RUN_BYTES = 48 * MIB
# By NCCL's numbers.
TYPES = {"float32": 7, "bfloat16": 9}
# A type, the KiB of a chunk, and the channels. NCCL makes one call of a chunk from each channel.
CALLS = [("float32", 32, 1), ("float32", 128, 1), ("float32", 256, 1), ("float32", 32, 8),
         ("float32", 128, 8), ("float32", 256, 8), ("bfloat16", 128, 1)]
# The bytes of a step of NCCL's rings, and how many of those a run sends.
MESSAGE_BYTES, MESSAGES = 512 * KIB, 8192


def run_tool(bed: StandardTestbed, tool: str, *steps: str, prefix: tuple[str, ...] = (),
             **env: object) -> list[str]:
    need_built(PLUGIN, f"tests/tools/{tool}")
    with tempfile.TemporaryDirectory() as handles:
        return on_workers(bed, *prefix, BUILD / "tests/tools" / tool, *steps, timeout=RUN_SECONDS,
                          env={"NCCL_NET_PLUGIN": BUILD / PLUGIN, "HANDLES": handles, **env})


def measure_collnet(options: Options, results: Results) -> None:
    total = 2 * MIB if options.quick else RUN_BYTES
    steps = [f"time:{TYPES[name]}:{total // (kib * KIB * channels)}:{kib * KIB}:{channels}"
             for name, kib, channels in CALLS]
    with StandardTestbed.up(Settings(2 if options.quick else 8, rate=f"{LINK_MBIT}mbit")) as bed:
        for _ in range(options.runs):
            ranks = map(json_lines, run_tool(bed, "collnet_tool", "open:group", *steps, "close"))
            for (name, kib, channels), records in zip(CALLS, zip(*ranks)):
                results.row(contender="weir", type=name, kib=kib, channels=channels).keep(
                    mbit_s=min(record["mbit_s"] for record in records))


def measure_net(options: Options, results: Results) -> None:
    """One connection between two hosts that have nothing attached, on unshaped links."""
    count = 8 if options.quick else MESSAGES
    # The first rank sends, and the second receives.
    either = ("sh", "-c", f'[ $RANK = 0 ] && exec "$0" connect:link send:{count}:{MESSAGE_BYTES}; '
              f'exec "$0" listen:link accept receive:{count}:{MESSAGE_BYTES}')
    with StandardTestbed.up(Settings(2)) as bed:
        sender, receiver = bed.workers
        bed.start_daemon(receiver, "iperf3", "--server",
                         ready=lambda: ":5201" in receiver.run("ss", "-Hltn").stdout)
        for _ in range(options.runs):
            record, = json_lines(run_tool(bed, "nccl_net_tool", prefix=either)[1])
            plain = json.loads(sender.run("iperf3", "--client", receiver.addr, "--json", "--length",
                                          MESSAGE_BYTES, "--bytes", count * MESSAGE_BYTES).stdout)
            results.row(contender="weir").keep(
                gbit_s=record["gbit_s"],
                plain_gbit_s=plain["end"]["sum_received"]["bits_per_second"] / 1e9)


TARGETS = [Target("128 KiB calls of float32, 8 in flight, 8 ranks: of the link", 0.85, "collnet",
                  {"type": "float32", "kib": 128, "channels": 1},
                  lambda row: float(row["mbit_s"] / LINK_MBIT), "{:.1%}")]

FIGURES = [
    table("nccl-targets", TARGETS, {"Measured": ""}),
    Table("collnet", "collnet", {
        "Type": "type", "Chunk, KiB": "kib", "Channels": "channels",
        "Mbit/s (range)": with_range("mbit_s"),
        "Of the link": lambda row: percent(row["mbit_s"] / LINK_MBIT)}),
    Table("nccl-net", "nccl-net", {
        "The plugin, Gbit/s (range)": with_range("gbit_s"),
        "A plain TCP stream": with_range("plain_gbit_s"),
        "Over it": lambda row: ratio(row["gbit_s"], row["plain_gbit_s"])}),
]
