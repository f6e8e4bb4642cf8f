"""Forks a job's ranks, each into its host, so that a test does not wait for PyTorch to load.

It reads requests and writes answers, a line of JSON each. See ../launch.py.
"""

import ctypes
import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None)


def become_rank(rank, log, seconds):
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # Python still ends in full, but PyTorch's C++ destructors would take most of a test's time.
    libc.on_exit(libc._exit, None)
    signal.alarm(seconds)
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    with open(rank["netns"]) as host:
        assert libc.setns(host.fileno(), CLONE_NEWNET) == 0
    os.environ.update(rank["env"], SCRATCH=str(log.parent))


def reap(pid):
    """Returns its status. LLVM's OpenMP leaves a file behind when its destructor does not run."""
    status = os.waitpid(pid, 0)[1]
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)
    return os.waitstatus_to_exitcode(status)


def serve():
    """Returns only in a rank, with the function to run, so that it ends as a program does."""
    for line in sys.stdin:
        request = json.loads(line)
        function = getattr(importlib.import_module(request["module"]), request["function"])
        scratch = Path(tempfile.mkdtemp(dir=sys.argv[1]))
        children = []
        gc.freeze()  # or each rank's exit would copy all of PyTorch's objects
        for number, rank in enumerate(request["ranks"]):
            log = scratch / f"log{number}"
            if not (pid := os.fork()):
                become_rank(rank, log, request["seconds"])
                return function
            children.append((pid, log))
        print(json.dumps([(reap(pid), log.read_text()) for pid, log in children]), flush=True)
    sys.exit()


if __name__ == "__main__":
    serve()()
