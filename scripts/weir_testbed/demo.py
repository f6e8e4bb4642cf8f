"""scripts/demo, which shows both of Weir's jobs on a throwaway testbed."""

from __future__ import annotations

import os
import re
import sys

from .hosts import Host
from .ranks import on_host, on_workers
from .script import become_privileged, parse_options, refuse_operands
from .standard import SERVICE, StandardTestbed
from .system import IN_GUEST, TestbedError, need, need_built, nth_cpu

MIN_ACCURACY, COSTLY_PERCENT, STEP_SECONDS = 80, 25, 600
STEPS, MIX_RATE, MIX_SECONDS = (100, 40, 6) if IN_GUEST else (500, 1000, 4)
LABEL = " (emulated)" if IN_GUEST else ""

HELP = f"""\
Usage: scripts/demo

Show Weir at work on a throwaway testbed: train a neural network on four ranks,
put memcached behind the box, and look at the maps with bpftool. It fails if the
accuracy is under {MIN_ACCURACY}%, the ranks' weights differ or a reply is wrong.

It runs under scripts/privileged, and so uses sudo or a guest where it has to.
WEIR_BUILD is the build to use (default build).
"""


def bold(text: str) -> str:
    return f"\033[1m{text}\033[0m" if sys.stdout.isatty() and not os.getenv("NO_COLOR") else text


def heading(title: str, text: str = "") -> None:
    print(f"\n{bold(title)}\n\n{text}", end="")


def prompt(host_name: str, *command: object) -> None:
    print(" ", bold(f"{host_name}# {' '.join(map(str, command))}"))


def quietly(host: Host, *command: object) -> str:
    """Shows a command, and runs it without showing its output."""
    prompt(host.name, *command)
    return on_host(host, *command, timeout=STEP_SECONDS)


def introduce() -> None:
    heading(f"Weir: allreduce and request sharding in the kernel{LABEL}", """\
Each host is a network namespace. The box has Weir's XDP program on its interface.

  worker0..3 --+
  client ------+-- switch -- box
  server ------+
""")
    if IN_GUEST:
        print("\nThis is an emulated machine, so the load is smaller and the times mean little.")


def printed(label: str, output: str) -> str:
    if not (found := re.search(f"{label}: (.*)", output)):
        raise TestbedError(f"weir-train did not print its {label}")
    return found[1]


def train(bed: StandardTestbed) -> None:
    heading(f"1. Allreduce: training on Fashion-MNIST{LABEL}",
            "Each rank takes a quarter of every batch. The box adds up their gradients.\n\n")
    command = "weir-train", "--steps", STEPS
    prompt("workers", *command)
    outputs = on_workers(bed, *command, timeout=STEP_SECONDS,
                         echo=lambda label, line: print(f"  {label}: {line}"))
    print()
    accuracy = printed("test accuracy", outputs[0])
    if len({printed("weights", output) for output in outputs}) > 1:
        raise TestbedError(
            "the ranks' weights differ, so they did not all get the same sums; this is a bug")
    single = printed("test accuracy", quietly(bed.workers[0], *command, "--single"))
    print(f"\nTest accuracy: {bold(accuracy)} on {len(outputs)} ranks through Weir, {single} in "
          "one process.\nAll ranks ended with the same weights, bit for bit.")
    if float(accuracy.rstrip("%")) < MIN_ACCURACY:
        raise TestbedError(f"the accuracy is under {MIN_ACCURACY}%; "
                           "if it is in one process too, check the dataset")


def run_mix(bed: StandardTestbed) -> list[str]:
    """Shows a mix of requests and who served it. Returns the cheap and the costly ones' p99."""
    command = ["taskset", "-c", nth_cpu(bed.settings.threads), "weir-mix", "--rate", MIX_RATE,
               "--duration", f"{MIX_SECONDS}s", "--costly", COSTLY_PERCENT, bed.cache_addr]
    prompt("client", *command)
    before = bed.box.ask("backend", "list", SERVICE)["backends"]
    output = on_host(bed.client, *command, timeout=STEP_SECONDS,
                     echo=lambda _, line: print(f"  {line}"))
    row = "  {:20} {:>13} {:>16}".format
    print("\n" + row("QUEUE", "CHEAP (get:s)", "COSTLY (get:xl)"))
    # The box's counts only ever grow, hence the subtraction.
    for old, new in zip(before, bed.box.ask("backend", "list", SERVICE)["backends"]):
        print(row(new["queue"], *(new["types"].get(kind, 0) - old["types"].get(kind, 0)
                                  for kind in ("get:s", "get:xl"))))
    print()
    p99s = [line.split()[5] for line in output.splitlines() if line.startswith(("cheap", "costly"))]
    return [p99 if p99 == "lost" else f"{p99} us" for p99 in p99s]


def shard(bed: StandardTestbed) -> None:
    heading(f"2. Sharding: an unmodified memcached behind the box{LABEL}", """\
memcached has two threads, each with a UDP port: two queues. A cheap request gets
one key, and a costly one a hundred. First the box hashes each client to a queue,
as a NIC would, so cheap requests can land behind costly ones.

""")
    quietly(bed.box, "weir", "service", "set", SERVICE, "--policy", "hash")
    # Without a warm-up, the first policy alone would pay for cold caches, and in a guest for the
    # emulator's translating.
    bed.client.run("weir-mix", "--rate", MIX_RATE, "--duration", "1s", bed.cache_addr)
    hashed = run_mix(bed)

    print("Now the same requests, with the box reading each one's type and setting the costly\n"
          "ones apart.\n")
    quietly(bed.box, "weir", "service", "set", SERVICE, "--policy", "auto")
    quietly(bed.box, "weir", "group", "add", SERVICE, "costly", "--types", "get:l,get:xl",
            "--queues", bed.cache_queue(1))
    grouped = run_mix(bed)

    row = "{:22} {:>12} {:>12}".format
    print(row(f"p99 latency{LABEL}", "cheap", "costly"), row("  hashed by client", *hashed),
          row("  grouped by type", *grouped), sep="\n")
    print(f"\nAll hosts share this machine's {len(os.sched_getaffinity(0))} CPUs, "
          "so anything else on it shows in these times.")


def show_map(bed: StandardTestbed, arguments: str, fields: str) -> None:
    """bpftool gives every field a line, which would fill several screens, so jq picks a few."""
    prompt("box", "bpftool map", arguments, "|")
    print(" " * 8, bold(f"jq -c '{fields}'"))
    dump = bed.box.run("env", "-C", bed.pin_dir / "maps", "bpftool", "map", *arguments.split())
    for line in bed.box.run("jq", "-c", fields, text=dump.stdout).stdout.splitlines():
        print(f"  {line}")
    print()


def inspect(bed: StandardTestbed) -> None:
    heading("3. The state: pinned maps, with named fields")
    prompt("box", "cd $WEIR_PIN_DIR/maps")
    show_map(bed, "lookup pinned weir_jobs key 0 0 0 0", ".value | {name, state, max_ranks, slots}")
    show_map(bed, "lookup pinned weir_services key 0 0 0 0", ".value | {name, protocol, policy}")
    show_map(bed, "dump pinned weir_counters",
             ".[].values[:4][] | {cpu} + (.value.packets | {contributions, requests, replies})")


def main(words: list[str]) -> None:
    refuse_operands(parse_options(words, [], HELP)[1])
    need_built("weir", "weir-train", "weir-mix")
    need("jq", "taskset", "memcached")
    become_privileged()
    introduce()
    with StandardTestbed.up() as bed:
        bed.start_cache()
        train(bed)
        shard(bed)
        inspect(bed)
    print("The testbed is gone. To keep one up and try all this by hand:",
          bold("scripts/testbed up"))
