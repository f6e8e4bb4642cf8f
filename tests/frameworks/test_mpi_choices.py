"""Which calls go to Weir by default: the trial in a first launch, and the file that keeps it."""

import re
import struct

import pytest

from launch import NO_SETTINGS
from test_mpi import CASES, Run, cluster, pytestmark  # noqa: F401

TRIAL = "weir: timing Weir beside MPI"
WHY = "weir: MPI keeps the calls that Weir was not clearly faster at"
# A record has a field for each of 7 collectives, 3 kinds of data and 2 modes. In this one, Weir
# wins from 256 to 4096 bytes in allreduces: of floats that block, and of doubles that do not.
CHOSEN = struct.pack("42H", *(0b11100 * (field in (6 + 2, 6 + 4 + 1)) for field in range(42))).hex()


def by_default(bed, folder, *cases, **options):
    return Run(bed, CASES, *cases, WEIR_MPI_ALL=0, WEIR_MPI_CHOICES=folder, **options).finish(
        timeout=600)


def test_one_launch_holds_the_trial_and_later_ones_follow_its_record(bed, tmp_path):
    bed.one_armed(1)
    folder, options = tmp_path / "new/folder", {"ranks": 2, **NO_SETTINGS}
    first = by_default(bed, folder, "basics", "rounding", **options)
    (file,) = folder.iterdir()
    assert TRIAL in first.log and str(file) in first.log and not first.warnings
    record = file.read_text()
    second = by_default(bed, folder, "basics", "rounding", **options)
    assert TRIAL not in second.log and second.summary == first.summary
    assert file.read_text() == record

    file.write_text(f"0 0 damaged\n0 0 {CHOSEN}\n{record}")
    chosen = by_default(bed, folder, "chosen", "short_persistent_lives", **options)
    assert chosen.expected and chosen.summary == chosen.expected, chosen.log
    assert chosen.log.count(WHY) == 1


def test_with_nowhere_to_keep_the_choices_mpi_has_every_call(bed):
    # Not even root can make a folder in sysfs, which may also be mounted read-only.
    run = Run(bed.one_armed(1), CASES, "basics", ranks=2, WEIR_MPI_ALL=0,
              WEIR_MPI_CHOICES="/sys/new/folder", **NO_SETTINGS)
    assert re.search("cannot keep the choices.*(not permitted|denied|Read-only).*WEIR_MPI_CHOICES",
                     run.fell_back())
    assert WHY not in run.log


@pytest.mark.long
def test_a_record_of_another_network_is_not_followed(bed, tmp_path):
    by_default(cluster(bed, hosts=2), tmp_path, "basics")
    (file,) = tmp_path.iterdir()
    # As if a call had taken a nanosecond there.
    file.write_text(re.sub(r"^\d+ \d+", "1 1", file.read_text()))
    assert TRIAL in by_default(bed, tmp_path, "basics").log
    assert len(file.read_text().splitlines()) == 2


@pytest.mark.long
def test_a_smaller_communicator_has_a_record_of_its_own(bed, tmp_path):
    bed.one_armed(1)
    options = {"ranks": 3, **NO_SETTINGS}
    by_default(bed, tmp_path, "basics", **options)
    (file,) = tmp_path.iterdir()
    file.write_text(f"0 0 {CHOSEN}\n")
    first, second = (by_default(bed, tmp_path, "fewer_ranks", **options) for _ in range(2))
    assert first.summary == second.summary and not first.warnings
    assert [len(file.read_text().splitlines()) for file in tmp_path.iterdir()] == [1, 1]
