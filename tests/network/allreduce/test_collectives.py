"""The whole of libweir's collectives through the real programs. The ranks check every value."""

import json

import pytest

from testbed import BUILD, COLLECTIVES_TOOL, WEIR, finished, wait_until
from workers import ROUTINE_DROPS

COLLECTIVES = ["allreduce", "reduce", "reduce-scatter", "allgather", "broadcast", "barrier"]


def play(bed, size, *scenes):
    outputs = finished(bed.workers(size, *scenes, tool=COLLECTIVES_TOOL))
    assert all([line[-2:] for line in lines] == ["ok"] * len(scenes) for lines in outputs)
    return outputs


def traffic(line):
    """The vectors that a rank sent and received in each collective but the barrier."""
    return {name: [int(share) / 100 for share in word.split("/")]
            for name, word in zip(COLLECTIVES[:-1], line.split()[:-1], strict=True)}


def two_racks(bed):
    bed.port_per_host(1).new_rack(bed.box, 2)


def ready(sites, ranks, *words):
    return sites.port_per_host(ranks).serve().add_job(ranks, *words)


@pytest.mark.long_variants
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.both_paths
def test_every_collective_type_and_operation(sites, size):
    site = ready(sites, size)
    play(site, size, "every_type_and_op")
    assert set(site.drops()) <= ROUTINE_DROPS


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6, mode", [(False, "tc"), (False, "native"), (True, "native"),
                                        (True, "generic")])
def test_values_go_only_where_they_are_needed(sites, ipv6, mode):
    site = sites.one_armed(3, ipv6=ipv6, mode=mode).serve().add_job(3)
    # By rank, then by run.
    moved = [[traffic(line) for line in lines] for lines in play(site, 3, *["traffic"] * 5)]
    # In vectors, for the root and for the others; what is above those is headers and polls.
    needed = {"allreduce": (1, 1), "reduce": (1, 0), "reduce-scatter": (1, 1),
              "allgather": (2, 2), "broadcast": (0, 1)}
    # A rank that polls at the wrong moment gets a result twice. That only adds, so take the least.
    for rank, runs in enumerate(moved):
        for name, wanted in needed.items():
            assert int(min(run[name][1] for run in runs)) == wanted[rank > 0], (name, rank, runs)
    # Not every rank pads a packet for each round of a broadcast.
    assert min(sum(rank["broadcast"][0] for rank in run) for run in zip(*moved)) < 3


def test_a_host_moves_only_what_its_ranks_send_or_need(sites):
    site = sites.one_armed(2).serve().add_job(4)
    outputs = finished(site.placed([0, 1, 0, 1], *["traffic"] * 5, tool=COLLECTIVES_TOOL))
    # Vectors received by the root's host and by the other. Only a host's leader counts any.
    needed = {"allreduce": (1, 1), "reduce": (1, 0), "reduce-scatter": (2, 2),
              "allgather": (2, 2), "broadcast": (0, 1)}
    for host in range(2):
        runs = [(traffic(a), traffic(b)) for a, b in zip(outputs[host], outputs[host + 2])]
        for name, wanted in needed.items():
            # Above that are headers, polls, and the scales of every rank's part.
            least = min(a[name][1] + b[name][1] for a, b in runs)
            assert wanted[host] <= least < 1.6 * wanted[host] + 0.5, (name, runs)


@pytest.mark.parametrize("places", [[0, 1, 2], [0, 0, 0, 1, 1]], ids=["flat", "hosts"])
@pytest.mark.parametrize("racks", [False, True], ids=["one box", "tree"])
def test_half_precision_takes_two_bytes(sites, places, racks):
    site = sites(two_racks).serve() if racks else sites.port_per_host(3).serve()
    outputs = finished(site.add_job(len(places)).placed(places, *["half"] * 3, "digest",
                                                        tool=COLLECTIVES_TOOL))
    sent = [min(int(line.split()[0]) for line in lines[:3]) for lines in outputs]
    assert sum(map(bool, sent)) == len(set(places))
    assert all(200 < hundredths < 260 for hundredths in sent if hundredths), sent
    assert len({lines[3] for lines in outputs}) == 1


def test_a_small_allgather_takes_a_round_for_each_packet_and_not_for_each_rank(sites):
    site = sites.one_armed(2).serve().add_job(20)
    before = site.box.packets("results")
    finished(site.placed([0, 1] * 10, "small_allgather", tool=COLLECTIVES_TOOL))
    # The opening, and 2,000 bytes.
    assert site.box.packets("results") - before == 1 + 2


@pytest.mark.parametrize("scene", ["splitting", "overflow", *(
    pytest.param(scene, marks=pytest.mark.threads)
    for scene in ["in_flight", "dependent", "disagreement", "threads", "closing"])])
def test_scene(sites, scene):
    play(ready(sites, 4), 4, scene)


@pytest.mark.both_paths
def test_with_loss(sites):
    site = ready(sites, 4)
    for host in site.hosts:
        host.drop("udp sport 9347 numgen random mod 20 0", "ingress device eth0")
    play(site, 4, "large", "in_flight", "subsets")
    assert site.box.job()["retries"]


@pytest.mark.guest_wide
@pytest.mark.both_paths
def test_subsets_come_and_go(sites):
    site = ready(sites, 4)
    play(site, 4, "subsets", "subsets")
    wait_until(lambda: [job["subsets"] for job in site.list("job")] == [0], "the subsets to go")


def test_subsets_leave_room_for_jobs_and_give_theirs_back(sites):
    assert play(ready(sites, 1, "--slots", 128), 1, "exhaustion") == [["128 128 ok"]]


@pytest.mark.smoke
@pytest.mark.parametrize("words", [(), ("--in-place",)], ids=["apart", "in place"])
def test_the_benchmark_checks_every_collective(sites, words):
    site = ready(sites, 3)
    for name, kind, op in zip(COLLECTIVES, ["bfloat16", "int8", "float64", "uint16", "float16",
                                            "int32"], ["avg", "avg", "min", "sum", "sum", "bxor"]):
        workers = site.workers(3, "bench", name, "-b", 48, "-e", "200K", "-f", 64, "-n", 2, "-d",
                               kind, "-o", op, *words, "--json", tool=WEIR)
        rows = [json.loads("".join(worker.finish()))["sizes"] for worker in workers][0]
        assert [row["bytes"] for row in rows] == ([0] if name == "barrier" else [48, 3072, 196608])
        assert all(row["time_us"] > 0 and not row["wrong"] for row in rows)


@pytest.mark.parametrize("ranks, kind, op, precision", [(68, "int8", "max", "default"),
                                                        (68, "float32", "avg", "default"),
                                                        (131, "float32", "sum", "half")])
def test_the_benchmark_finds_no_fault_with_many_ranks(sites, ranks, kind, op, precision):
    site = sites.one_armed(2).serve().add_job(ranks)
    workers = site.workers(ranks, "bench", "allreduce", "-b", "4K", "-e", "4K", "-n", 1, "-d", kind,
                           "-o", op, "--precision", precision, "--json", tool=WEIR)
    reports = [json.loads("".join(worker.finish())) for worker in workers]
    assert [row["wrong"] for row in reports[0]["sizes"]] == [0]


@pytest.mark.parametrize("hosts, size, words", [
    (1, 1, ()), (3, 3, ()), (3, 3, ("--quorum", 1, "--deadline", "1us")),
    pytest.param(2, 5, (), marks=pytest.mark.smoke),
], ids=["1", "3", "in spite of a quorum", "in shared memory"])
def test_rows_of_all_ranks_give_the_dense_result(sites, hosts, size, words):
    site = sites.port_per_host(hosts).serve().add_job(size, *words)
    assert site.allreduce(size, tool=BUILD / "tests/tools/rows_tool") == ["ok"]
