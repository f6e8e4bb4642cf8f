"""With default settings, no element of a sum is the worse for its neighbours."""

from pathlib import Path

import pytest

from testbed import Testbed

IMAGES = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")


@pytest.fixture(scope="module")
def tree():
    """Four hosts, of which two are on the root and two on its child."""
    with Testbed() as bed:
        bed.port_per_host(2).new_rack(bed.box, 2)
        yield bed.attach().serve().add_job(5)


def test_through_one_box(launcher, box):
    launcher.run(box, "neighbours.every_sum", 4)


def test_through_a_tree(launcher, tree):
    launcher.run(tree, "neighbours.every_sum", 4)


def test_through_shared_memory(launcher, bed):
    launcher.run(bed.one_armed(2).attach().serve().add_job(4), "neighbours.every_sum", 4)


def test_with_a_quorum_and_coding(launcher, quorum_box):
    launcher.run(quorum_box, "neighbours.sums_with_a_quorum", 4)


@pytest.mark.skipif(not IMAGES.exists(), reason="needs dataset-fashion-mnist")
@pytest.mark.parametrize("size", [4, 5])
def test_the_deviations_of_a_data_set(launcher, tree, size):
    launcher.run(tree, "neighbours.deviations", size, IMAGES=IMAGES)


@pytest.mark.skipif(not IMAGES.exists(), reason="needs dataset-fashion-mnist")
def test_real_gradients_take_few_bytes(launcher, bed):
    launcher.run(bed.one_armed(8).attach().serve().add_job(8), "gradients.few_bytes", 8,
                 IMAGES=IMAGES)


def test_the_pytorch_backend(launcher, box):
    launcher.run(box, "neighbours_torch.backend", 4)


def test_the_pytorch_hooks(launcher, quorum_box):
    launcher.run(quorum_box, "neighbours_torch.hooks", 4)
