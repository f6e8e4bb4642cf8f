"""For the code that runs on the ranks, where pytest may not be installed."""

import contextlib
import os
import re
import time
from pathlib import Path

SKIPPED = 77


def own_rank():
    return int(os.environ["RANK"])


def skip(reason):
    """Ends at once: a Gloo thread that is still busy would abort an interpreter that is exiting."""
    print(reason, flush=True)
    os._exit(SKIPPED)


@contextlib.contextmanager
def raises(kind, pattern="", code=None):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
        assert code is None or error.errno == code, repr(error)
    else:
        raise AssertionError(f"no {kind} was raised")


def wait_until(condition):
    """The server's alarm ends a rank that waits in vain."""
    while not condition():
        time.sleep(0.005)


def announce(event):
    Path(os.environ["SCRATCH"], event).touch()


def await_event(event):
    wait_until(Path(os.environ["SCRATCH"], event).exists)


@contextlib.contextmanager
def rank_0_first(event):
    """The other ranks enter the block only once rank 0 has left it, so no call in it can end."""
    if own_rank():
        await_event(event)
    yield
    announce(event)


def meet(name):
    """A barrier that needs no network."""
    announce(f"{name}-{own_rank()}")
    for rank in range(int(os.environ["WORLD_SIZE"])):
        await_event(f"{name}-{rank}")
