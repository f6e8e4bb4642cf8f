"""Blocks of zeros stay off the network, and no bit of a result shows it."""

import pytest

from testbed import finished, joined, together
from workers import stripes

COUNT = 400_000
VECTOR_BYTES = 5 * COUNT  # on the wire, each float32 has a byte for its level
DENSE = 4.265 / 5  # of that, with a code for each element and a range for each 128
STEPS = [f"f32:sum:{COUNT}", "f32:avg:70001:2", "i32:sum:16384", "i32:avg:50017"]


@pytest.fixture
def site(sites):
    return sites.one_armed(3, boxes=2).serve()


def start(bed, places, percents, *steps, **env):
    return [bed.worker(rank, len(places), f"keep:{percent}", *steps, host=host, **env)
            for rank, (host, percent) in enumerate(zip(places, percents))]


def traffic(bed, percents, places=(0, 1, 2), **env):
    """What each host sends and receives for one sum, in vectors."""
    workers = joined(joined(start(bed.add_job(len(places)), places, percents, "-", **env)))
    assert len(set(together(workers, STEPS[0]))) == 1
    return [[int(line[3:]) / VECTOR_BYTES for line in together(workers, way) if line != "ok 0"]
            for way in ["sent", "received"]]


@pytest.mark.parametrize("percent", [0, 5, 50])
@pytest.mark.parametrize("places", [(0, 1, 2), (0, 1, 0)])
def test_traffic_follows_the_share_of_blocks(site, percent, places):
    sent, received = traffic(site, [percent] * 3, places)
    assert all(percent / 105 < vectors < percent / 90 + 0.05 for vectors in sent + received)


@pytest.mark.parametrize("percents, env", [([50] * 3, {"WEIR_SPARSE": 0}), ([5, 100, 5], {})])
def test_dense_traffic(site, percents, env):
    assert all(DENSE < vectors for vectors in traffic(site, percents, **env)[1])


@pytest.mark.parametrize("percent", [50, 100])
def test_a_rank_of_zeros_sends_headers(site, percent):
    least = DENSE if percent == 100 else percent / 105
    assert traffic(site, [percent, percent, 0])[1][2] > least
    # By the box's count, since the rank pads a packet to fetch any round that it is last to reach.
    seen = site.box.job()["bytes"] / VECTOR_BYTES
    # After a map, a packet of exponents is too short for a header to stand for it.
    senders = 2 * DENSE if percent == 100 else 2 + 1 / 5
    assert senders * percent / 105 < seen < senders * percent / 95 + 0.05


@pytest.mark.parametrize("precision", ["block", "element", "half", "level"])
@pytest.mark.parametrize("places, percents, boxes", [
    ((0, 1, 2), (30, 5, 0), 1), ((0, 1, 0, 1), (0, 60, 0, 1), 2)])
def test_the_bits_are_the_dense_ones(site, places, percents, boxes, precision):
    site.add_job(4)
    addrs = stripes(site.boxes[:boxes])
    # In half precision the bits follow how the ranks are grouped.
    shm = int(precision == "half")
    assert finished(start(site, places, percents, *STEPS, WEIR_PRECISION=precision,
                          WEIR_ADDR=addrs)) == \
        finished(start(site, places, percents, *STEPS, WEIR_PRECISION=precision, WEIR_SPARSE=0,
                       WEIR_SHM=shm))


@pytest.mark.smoke
def test_with_loss(sites):
    site = sites.one_armed(3).serve().add_job(3)
    steps = [*STEPS, "f32:sum:20000:0:10"]
    clean = finished(start(site, (0, 1, 2), (30, 5, 0), *steps, WEIR_SPARSE=0))
    for host in site.hosts:
        host.lose(10)
    assert finished(start(site, (0, 1, 2), (30, 5, 0), *steps)) == clean
    assert site.box.job()["retries"]
