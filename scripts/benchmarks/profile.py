"""scripts/bench profile: where the CPUs' time goes in an unshaped allreduce, as perf samples it."""

import re
import subprocess
from collections import Counter

from weir_testbed import BUILD, Settings, StandardTestbed, TestbedError

from .contests import CONTENDERS, Contender, contender
from .results import Results
from .runner import MIB, Options
from .tables import Table

SAMPLES_A_MS = 2
# A sample counts for the first of these whose pattern is in "FUNCTION (FILE)".
COMPONENTS = {
    "Idle": r"idle|safe_halt",
    "The box's program": r"^_*bpf_",
    "Kernel, copying": r"(copy|memcpy|memmove|memset|rep_movs|clear_page).*\[kernel",
    "Kernel, the rest": r"\[kernel",
    "Conversion": r"^codec:",
    "User space, the rest": "",
}


def codec_functions() -> set[str]:
    objects = (BUILD / "objects/user/lib/codec").glob("*.o")
    return set(subprocess.check_output(["nm", "--defined-only", "--just-symbols", *objects],
                                       text=True).split())


def sample(bed: StandardTestbed, who: Contender, size: int, calls: int) -> Counter[str]:
    """The samples of each component, on all CPUs, from the program's start to its end."""
    file = bed.folder / "perf.data"
    # perf records for as long as cat runs, and cat's echo shows that it has begun.
    with subprocess.Popen(["perf", "record", "--quiet", "--all-cpus", "--no-buildid", "--event",
                           "cpu-clock", "--freq", str(1000 * SAMPLES_A_MS), "--output", file,
                           "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as perf:
        assert perf.stdin and perf.stdout
        perf.stdin.write(b"\n")
        perf.stdin.flush()
        if not perf.stdout.readline():
            raise TestbedError("perf cannot sample the CPUs; see its message above")
        who.time(bed, who, (size, size), calls)
    lines = subprocess.check_output(["perf", "script", "--input", file, "--fields", "ip,sym,dso"],
                                    text=True).splitlines()
    codec, samples = codec_functions(), Counter[str]()
    for place, count in Counter(line.split(None, 1)[1] for line in lines).items():
        place = "codec:" * (place.split()[0] in codec) + place
        samples[next(name for name, pattern in COMPONENTS.items()
                     if re.search(pattern, place))] += count
    return samples


def measure_profile(options: Options, results: Results) -> None:
    """Taking away a run of one call leaves out starting, filling the vector and checking it."""
    size, calls = options.mib * MIB, 2 if options.quick else 40
    with StandardTestbed.up(Settings(8, wiring="ports")) as bed:
        for name in "weir", "weir-xdp", "gloo-bcube":
            who = CONTENDERS[name]
            who.prepare(bed)
            short, long = (sample(bed, who, size, each) for each in (1, 1 + calls))
            results.row(contender=name).keep(**{
                component: max(long[component] - short[component], 0) / SAMPLES_A_MS / calls
                for component in COMPONENTS})


TABLE = Table("profile", "profile", {
    "Contender": lambda row: contender(row).title,
    **{component: component for component in reversed(COMPONENTS)},
    "In all": lambda row: sum(row[component] for component in COMPONENTS)})
