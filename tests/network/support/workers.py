"""Steps for the ranks of a test, and ways to start them that several files use."""

import collections
import errno

from testbed import STRAGGLERS_TOOL, together

VARIED = ["i32:sum:0", "i32:sum:1", "f32:sum:1", "f32:avg:16:2", "i32:avg:353", "f32:sum:352:1",
          "f32:avg:100003:2", "i32:sum:100001", "f32:sum:150000:1:2"]
# How a rank can go, as Worker.end() takes it, and what the others are then told.
FATES = [("kill", errno.ECONNRESET, "died"), ("close", errno.ECONNRESET, "closed the job"),
         ("abort", errno.ECANCELED, "aborted")]
# A healthy job has these drops, since a rank that polls at the wrong moment repeats a packet.
# The last two are full rings and queues, which a loaded machine has now and then.
ROUTINE_DROPS = {"duplicate", "stale_round", "xdp_send_failed", "tc_send_failed"}

# What follows is for stragglers_tool, whose steps take the numbers of weir.h.
I32, F32, I8, I64, F16, BF16, F64 = 0, 1, 2, 7, 9, 10, 11
SUM, AVG, MAX = 0, 1, 3
COUNT = 30000
QUORUM, CATCH_UP = (f"{call}:{F32}:{SUM}:{COUNT}" for call in ["quorum", "catch-up"])
Outcome = collections.namedtuple("Outcome", "bits contributors partitions granted")


def stripes(boxes):
    """A WEIR_ADDR that names those boxes."""
    return ",".join(box.addr for box in boxes)


def start_quorum(bed, size, quorum, deadline="1ms", **env):
    bed.add_job(size, "--quorum", quorum, "--deadline", deadline)
    ranks = bed.workers(size, tool=STRAGGLERS_TOOL, **env)
    assert [parse(rank.next()).bits for rank in ranks] == [quorum] * size
    return ranks


def parse(line):
    assert line.startswith("ok "), line
    return Outcome(*map(int, line.split()[1:]))


def outcomes(ranks, step):
    return [parse(line) for line in together(ranks, step)]


def ahead(ranks, step):
    """The outcome that the ranks share."""
    shared, = {outcome._replace(granted=0) for outcome in outcomes(ranks, step)}
    return shared
