"""The whole of libweir's collectives through the real XDP path. The ranks check every value."""

import json
import re
import subprocess

import pytest

from testbed import BUILD, COLLECTIVES_TOOL, ROOT, WEIR, Worker, wait_until

COLLECTIVES = ["allreduce", "reduce", "reduce-scatter", "allgather", "broadcast", "barrier"]


def start(bed, size, *command):
    places = [bed.worker_env(rank, size) for rank in range(size)]
    return [Worker(host.start(*command, **env)) for host, env in places]


def play(bed, size, *scenes):
    outputs = [worker.finish() for worker in start(bed, size, COLLECTIVES_TOOL, *scenes)]
    assert all([line[-2:] for line in lines] == ["ok"] * len(scenes) for lines in outputs)
    return outputs


def traffic(line):
    """The vectors that a rank sent and received in each collective but the barrier."""
    return {name: [int(share) / 100 for share in word.split("/")]
            for name, word in zip(COLLECTIVES[:-1], line.split()[:-1], strict=True)}


def ready(bed, ranks, *words):
    return bed.port_per_host(ranks).attach().serve().add_job(ranks, *words)


@pytest.mark.parametrize("size", [1, 3])
def test_every_collective_type_and_operation(bed, size):
    play(ready(bed, size), size, "every_type_and_op")
    assert set(bed.drops()) <= {"duplicate", "stale_round"}


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6, mode", [(False, "native"), (True, "native"), (True, "generic")])
def test_values_go_only_where_they_are_needed(make_bed, ipv6, mode):
    bed = make_bed(ipv6=ipv6)
    bed.one_armed(3).attach("--mode", mode).serve().add_job(3)
    # By rank, then by run.
    moved = [[traffic(line) for line in lines] for lines in play(bed, 3, *["traffic"] * 5)]
    # In vectors, for the root and for the others; what is above those is headers and polls.
    needed = {"allreduce": (1, 1), "reduce": (1, 0), "reduce-scatter": (1, 1),
              "allgather": (2, 2), "broadcast": (0, 1)}
    # A rank that polls at the wrong moment gets a result twice. That only adds, so take the least.
    for rank, runs in enumerate(moved):
        for name, wanted in needed.items():
            assert int(min(run[name][1] for run in runs)) == wanted[rank > 0], (name, rank, runs)
    # Not every rank pads a packet for each round of a broadcast.
    assert min(sum(rank["broadcast"][0] for rank in run) for run in zip(*moved)) < 3


@pytest.mark.parametrize("scene", ["splitting", "overflow", *(
    pytest.param(scene, marks=pytest.mark.threads)
    for scene in ["in_flight", "dependent", "disagreement", "threads", "closing"])])
def test_scene(bed, scene):
    play(ready(bed, 4), 4, scene)


def test_with_loss(bed):
    ready(bed, 4)
    for host in bed.hosts:
        host.nft("""table netdev lossy {
            chain in { type filter hook ingress device eth0 priority 0
                       udp sport 9347 numgen random mod 20 0 drop; }
            }""")
    play(bed, 4, "large", "in_flight", "subsets")
    assert bed.ask("job", "list")["jobs"][0]["retries"]


@pytest.mark.guest_wide
def test_subsets_come_and_go(bed):
    play(ready(bed, 4), 4, "subsets", "subsets")
    wait_until(lambda: [job["subsets"] for job in bed.ask("job", "list")["jobs"]] == [0],
               "the subsets to go")


def test_subsets_leave_room_for_jobs_and_give_theirs_back(bed):
    ready(bed, 1, "--slots", 128)
    assert play(bed, 1, "exhaustion") == [["128 128 ok"]]


def test_the_benchmark_checks_every_collective(bed):
    ready(bed, 3)
    for name, kind, op in zip(COLLECTIVES, ["bfloat16", "int8", "float64", "uint16", "float16",
                                            "int32"], ["avg", "avg", "min", "sum", "sum", "bxor"]):
        workers = start(bed, 3, WEIR, "bench", name, "-b", 48, "-e", "200K", "-f", 64, "-n", 2,
                        "-d", kind, "-o", op, "--json")
        rows = [json.loads("".join(worker.finish()))["sizes"] for worker in workers][0]
        assert [row["bytes"] for row in rows] == ([0] if name == "barrier" else [48, 3072, 196608])
        assert all(row["time_us"] > 0 and not row["wrong"] for row in rows)


@pytest.mark.parametrize("ranks, kind, op, precision", [(68, "int8", "max", "default"),
                                                        (68, "float32", "avg", "default"),
                                                        (131, "float32", "sum", "half")])
def test_the_benchmark_finds_no_fault_with_many_ranks(bed, ranks, kind, op, precision):
    bed.one_armed(2).attach().serve().add_job(ranks)
    workers = start(bed, ranks, WEIR, "bench", "allreduce", "-b", "4K", "-e", "4K", "-n", 1,
                    "-d", kind, "-o", op, "--precision", precision, "--json")
    reports = [json.loads("".join(worker.finish())) for worker in workers]
    assert [row["wrong"] for row in reports[0]["sizes"]] == [0]


@pytest.mark.skipif("sanitized" in BUILD.name, reason="the sanitizers add symbols")
def test_the_library_exports_just_its_headers_functions_to_c_and_cxx(tmp_path):
    headers = sorted((ROOT / "include/weir").glob("*.h"))
    declared = {name for header in headers
                for name in re.findall(r"^(?!typedef)\w.*\b(weir_\w+)\(", header.read_text(), re.M)}
    listing = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "libweir.so"],
                                      text=True)
    later = {"weir_comm_set_timeout": "WEIR_1.1"}
    assert {line.split()[2] for line in listing.splitlines()} == {
        "WEIR_1", *later.values(), *(f"{name}@@{later.get(name, 'WEIR_1')}" for name in declared)}

    source = tmp_path / "user.cc"
    source.write_text("".join(f"#include <weir/{header.name}>\n" for header in headers)
                      + "int main() { return weir_barrier(nullptr) >= 0; }\n")
    subprocess.run(["c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", source,
                    f"-I{ROOT}/include", BUILD / "libweir.a", "-o", tmp_path / "user"], check=True)
    subprocess.run([tmp_path / "user"], check=True)
