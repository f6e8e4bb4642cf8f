"""Timing a collective on a testbed, by Weir and by its peers in turn, and comparing them."""

import functools
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from weir_testbed import Settings, StandardTestbed
from weir_testbed.impair import RELAY, delay_workers, lose_packets
from weir_testbed.ranks import drop_privileges, mpirun, on_host, on_workers
from weir_testbed.system import need_built

from .results import Results, Row
from .runner import MIB, PROGRAMS, RUN_SECONDS, Options, json_lines, new_launch
from .tables import Column, percent, ratio, with_range

# The least and the most bytes of float32. The sizes between them are a factor of four apart.
Sizes = tuple[int, int]
WEIR_RUN = "weir", "run", "--"
NO_BOX: dict[str, object] = {"WEIR_ADDR": "", "WEIR_JOB": ""}
# The untimed calls in which a run on hosts and boxes measures their shares.
SETTLING_CALLS = 8


@dataclass(frozen=True)
class Contender:
    title: str
    time: Callable[..., dict[int, float]]  # one of the time_*() functions below
    words: str = ""  # for its command line
    env: dict[str, object] = field(default_factory=dict)
    # Whether it sends 16 bits for each value. A size is still that of as many float32 values.
    half: bool = False
    mode: str = ""  # for weir attach, which by default picks TC on these veths
    collective: str = "allreduce"
    under_run: bool = False  # whether each rank starts under "weir run"
    warmups: int = 1  # Weir's untimed calls

    @property
    def is_peer(self) -> bool:
        return self.time in (time_gloo, time_mpi)

    def prepare(self, bed: StandardTestbed) -> None:
        """Any contender but Weir runs with nothing attached to the boxes."""
        if self.time is time_weir:
            bed.use_mode(self.mode)
        else:
            bed.stop_weir()


def times_by_size(output: str, scale: int = 1) -> dict[int, float]:
    return {size["bytes"] * scale: size["time_us"]
            for line in json_lines(output) for size in line["sizes"]}


def time_weir(bed: StandardTestbed, who: Contender, sizes: Sizes, calls: int,
              env: dict[str, object] = {}) -> dict[int, float]:
    shift = "bfloat16" in who.words
    return times_by_size(on_workers(
        bed, *WEIR_RUN * who.under_run,
        "weir", "bench", who.collective, "-b", sizes[0] >> shift, "-e", sizes[1] >> shift,
        "-n", calls, "-w", who.warmups, "--in-place", "--timeout", "60s", "--json",
        *who.words.format(box=bed.box.addr).split(),
        env=new_launch() | who.env | env, timeout=RUN_SECONDS)[0], 1 << shift)


def peer_words(who: Contender, sizes: Sizes, calls: int) -> list[object]:
    return ["bfloat16" if who.half else "float32", *(size >> who.half for size in sizes), calls,
            *[who.collective] * (who.collective != "allreduce")]


def time_gloo(bed: StandardTestbed, who: Contender, sizes: Sizes, calls: int) -> dict[int, float]:
    need_built("tests/bench/gloo-peer")
    store = tempfile.mkdtemp(dir=bed.folder)
    # The ranks may be another user's.
    os.chmod(store, 0o1777)
    outputs = on_workers(bed, PROGRAMS / "gloo-peer", who.words, *peer_words(who, sizes, calls),
                         env={"GLOO_STORE": store}, timeout=RUN_SECONDS)
    return times_by_size(outputs[0], 1 << who.half)


def time_mpi(bed: StandardTestbed, who: Contender, sizes: Sizes, calls: int) -> dict[int, float]:
    need_built("tests/bench/mpi-peer")
    command = mpirun(bed, *who.words.split(), PROGRAMS / "mpi-peer", "-",
                     *peer_words(who, sizes, calls), weir=False)
    return times_by_size(on_host(bed.workers[0], *command, timeout=RUN_SECONDS), 1 << who.half)


def time_bare(bed: StandardTestbed, who: Contender, sizes: Sizes, calls: int) -> dict[int, float]:
    """Nothing keeps these workers in step, so the time is from the first start to the last end."""
    pin = f"{bed.bpffs}/bare"
    # The path is relative, since libbpf would turn the dot in the full one into an underscore.
    bed.box.run("env", "-C", bed.bpffs, "bpftool", "prog", "load", PROGRAMS / "bare.bpf.o", "bare")
    bed.box.ip(*(f"link set dev {device} xdpdrv pinned {pin}" for device in bed.box.ports))
    spans = json_lines("".join(on_workers(
        bed, "sh", "-c", 'exec "$0" "$1" "$WEIR_ADDR" "$2" "$3" "$4"', PROGRAMS / "bare_bench",
        who.words, sizes[0], calls, time.time() + 0.5, timeout=RUN_SECONDS)))
    bed.box.ip(*(f"link set dev {device} xdpdrv off" for device in bed.box.ports))
    bed.box.run("rm", pin)
    first, last = min(span["began_us"] for span in spans), max(span["ended_us"] for span in spans)
    return {sizes[0]: (last - first) / calls}


def tuned(**settings: int) -> str:
    """Options that choose Open MPI's algorithms, by the numbers that ompi_info lists."""
    return "--mca coll_tuned_use_dynamic_rules 1" + "".join(
        f" --mca coll_tuned_{name} {value}" for name, value in settings.items())


# For a reduce and a broadcast, the nearest thing to a ring is a pipeline.
MPI_RING = tuned(allreduce_algorithm=4, reduce_scatter_algorithm=3, allgather_algorithm=4,
                 reduce_algorithm=3, reduce_algorithm_segmentsize=MIB // 2,
                 bcast_algorithm=3, bcast_algorithm_segmentsize=MIB // 2)
MPI_HALVING = tuned(allreduce_algorithm=6, reduce_scatter_algorithm=2, allgather_algorithm=3,
                    reduce_algorithm=7, bcast_algorithm=8)
# Otherwise one side's go-ahead queues behind its own data, and an exchange takes turns.
MPI_EAGER = ("--mca btl_tcp_eager_limit 16m --mca btl_tcp_rndv_eager_limit 16m "
             "--mca btl_tcp_max_send_size 16m")
# han's other allreduce, the pipelined one, crashes on MPI_IN_PLACE in Open MPI 4.1.
MPI_HAN = "--mca coll_han_priority 100 --mca coll_han_use_simple_allreduce 1"

CONTENDERS = {
    "weir": Contender("Weir", time_weir),
    "weir-bf16": Contender("Weir, bfloat16", time_weir, "--type bfloat16", half=True),
    "weir-block": Contender("Weir, block", time_weir, "--precision block"),
    "weir-16": Contender("Weir, half", time_weir, "--precision half", half=True),
    "weir-threads": Contender("Weir, two threads", time_weir, env={"WEIR_THREADS": 2}),
    "weir-one-box": Contender("Weir, one box", time_weir, "--addr {box}"),
    "weir-sparse-off": Contender("Dense, with WEIR_SPARSE=0", time_weir, env={"WEIR_SPARSE": 0}),
    "weir-scattered": Contender("5% of the blocks, scattered", time_weir, "--density 5"),
    "weir-clustered": Contender("5%, in runs of 1,024 values", time_weir,
                                "--density 5 --grain 1024"),
    "weir-one-host": Contender("Weir", time_weir, env=NO_BOX),
    "weir-hosts": Contender("Weir, hosts only", time_weir, env=NO_BOX, under_run=True),
    "weir-hosts-half": Contender("Weir, hosts only, half", time_weir, under_run=True,
                                 env=NO_BOX | {"WEIR_PRECISION": "half"}),
    "weir-both": Contender("Weir, hosts and box", time_weir, under_run=True,
                           warmups=SETTLING_CALLS),
    "weir-box": Contender("Weir, box only", time_weir),
    "bare-reflect": Contender("Bare, reflected", time_bare, "reflect"),
    "bare-drop": Contender("Bare, dropped", time_bare, "drop"),
    "gloo-ring": Contender("Gloo, ring", time_gloo, "ring"),
    "gloo-bcube": Contender("Gloo, bcube", time_gloo, "bcube"),
    "mpi-default": Contender("Open MPI, default", time_mpi),
    "mpi-ring": Contender("Open MPI, ring", time_mpi, MPI_RING),
    "mpi-halving": Contender("Open MPI, halving", time_mpi, f"{MPI_HALVING} {MPI_EAGER}"),
    "mpi-han": Contender("Open MPI, han", time_mpi, f"{MPI_HAN} {MPI_EAGER}"),
}
CONTENDERS |= {f"{name}-16": replace(who, title=f"{who.title}, bfloat16", half=True)
               for name, who in CONTENDERS.items() if who.is_peer}
CONTENDERS |= {f"{name}-xdp": replace(who, title=f"{who.title}, by XDP", mode="native")
               for name, who in CONTENDERS.items() if who.time is time_weir}
# The contenders whose times the planner predicts, by its names for them.
PLANNED = {"weir": "boxes only", "weir-box": "boxes only", "weir-hosts": "hosts only",
           "weir-both": "hosts and boxes", "gloo-ring": "ring"}


@dataclass(frozen=True)
class Contest:
    """One piece of work on one testbed, which each of the contenders does in each run."""

    work: str
    network: Settings
    contenders: str  # their names, separated by spaces
    # How many calls are timed, after one that is not: at the size that --mib gives, or by sizes.
    calls: int | dict[Sizes, int]
    divisor: int = 1  # of that size
    # For contenders that take milliseconds for a small call, when ranks outnumber the cores.
    most_calls: dict[str, int] = field(default_factory=dict)
    collectives: str = "allreduce"  # separated by spaces
    link_mbit: int | None = None  # the most that the links allow, by default an uplink's rate
    once: bool = False  # for work that slow links limit, whose time hardly varies between runs
    lossy: bool = False
    delay_us: int = 0
    unprivileged: bool = False
    predict: bool = False  # whether to keep the planner's times too

    def measure(self, options: Options, results: Results) -> None:
        usual = options.mib * MIB // self.divisor
        steps = self.calls if isinstance(self.calls, dict) else {(usual, usual): self.calls}
        names = [name for name in self.contenders.split()
                 if options.peers == "on" or not CONTENDERS[name].is_peer]
        runs = 1 if self.once else options.runs
        row = functools.partial(
            results.row, work=self.work, ranks=self.network.ranks, lossy=self.lossy or None,
            link_mbit=self.link_mbit or int(self.network.rate.removesuffix("mbit") or 0) or None)
        with StandardTestbed.up(self.network) as bed:
            weir_env: dict[str, object] = {"WEIR_ADDR": RELAY} if self.delay_us else {}
            if self.delay_us:
                delay_workers(bed, self.delay_us)
            if self.lossy:
                lose_packets(bed)
            if self.unprivileged:
                drop_privileges(bed)
            for name, collective, (sizes, calls) in itertools.product(
                    names * runs, self.collectives.split(), steps.items()):
                who = replace(CONTENDERS[name], collective=collective)
                calls = 1 if options.quick else min(calls, self.most_calls.get(name, calls))
                if options.quick:
                    who = replace(who, warmups=1)
                who.prepare(bed)
                times = (time_weir(bed, who, sizes, calls, weir_env) if who.time is time_weir
                         else who.time(bed, who, sizes, calls))
                for size, time_us in times.items():
                    row(collective=None if collective == "allreduce" else collective,
                        contender=name, bytes=size).keep(time_us=time_us)
            if self.predict:
                times_ms = predict(bed, self.network, usual)
                for name in filter(names.__contains__, PLANNED):
                    row(contender=name, bytes=usual).keep(
                        predicted_us=1000 * times_ms[PLANNED[name]])


def predict(bed: StandardTestbed, network: Settings, size: int) -> dict[str, float]:
    """What "weir plan allreduce" says of the testbed's hosts, with that network's rates: the
    milliseconds of each form, and of a ring."""
    text = "[switch switch]\n" * network.has_switch
    # A box on a switch whose link has no rate takes no part.
    for box in bed.boxes if network.trunk or not network.has_switch else []:
        text += f"[box {box.name}]\n"
        text += f"uplink = switch\nrate = {network.trunk}\n" * network.has_switch
    for worker in bed.workers:
        uplink = next((box.name for box in bed.boxes if worker.name in box.ports), "switch")
        text += (f"[host {worker.name}]\nuplink = {uplink}\nrate = {network.rate}\n"
                 f"ranks = {network.procs}\n")
    (bed.folder / "cluster").write_text(text)
    plan = bed.box.ask("plan", "allreduce", bed.folder / "cluster", "--bytes", size)
    return {row["form"]: row["ms"] for row in plan["forms"]} | {"ring": plan["ring_ms"]}


def contender(row: Row) -> Contender:
    return CONTENDERS[row["contender"]]


def best_peer(row: Row) -> Row | None:
    """The fastest peer that did the same work, with as many bits for each value."""
    peers = [other for other in row.results.select(work=row["work"], bytes=row["bytes"],
                                                   collective=row["collective"])
             if contender(other).is_peer and contender(other).half == contender(row).half]
    return max(peers, key=gbit_s) if peers else None


def by_xdp(column: Callable[[Row], object]) -> Column:
    """The column's cell for the same work on the XDP path."""
    return lambda row: column(row.beside(contender=f"{row['contender']}-xdp"))


def gbit_s(row: Row) -> float:
    return float(8 * row["bytes"] / row["time_us"] / 1000)


def of_the_link(row: Row) -> str | None:
    """Counts the bytes of the values as they are given to a peer: two each, at 16 bits."""
    link_mbit = row["link_mbit"]
    return link_mbit and percent(1000 * gbit_s(row) / (1 << contender(row).half) / link_mbit)


def over_best_peer(row: Row) -> str | None:
    peer = best_peer(row)
    return ratio(peer["time_us"], row["time_us"]) if peer else None


# The columns of most tables. The second set is for those that have no rows for the peers.
COLUMNS: dict[str, Column] = {
    "Contender": lambda row: contender(row).title,
    "ms (range)": with_range("time_us", 1000),
    "Gbit/s": gbit_s,
    "Of the link": of_the_link,
    "Over the best peer": over_best_peer,
}
WITH_BEST_PEER: dict[str, Column] = COLUMNS | {
    "Which is": lambda row: (peer := best_peer(row)) and contender(peer).title,
    "Its ms": lambda row: (peer := best_peer(row)) and with_range("time_us", 1000)(peer)}
BOTH_PATHS: dict[str, Column] = {
    "TC, ms (range)": with_range("time_us", 1000), "Over the best peer": over_best_peer,
    "XDP, ms": by_xdp(lambda row: row["time_us"] / 1000), "Over it": by_xdp(over_best_peer),
    "The best peer": WITH_BEST_PEER["Which is"], "Its ms": WITH_BEST_PEER["Its ms"]}
