"""Where the build is, waiting with a time limit, and the system calls that Python lacks."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("WEIR_BUILD", "build")
WEIR = str(BUILD / "weir")
IN_GUEST = bool(os.environ.get("WEIR_GUEST"))
# Seconds after which anything counts as hung.
PATIENCE = 90 if IN_GUEST else 60
# An ordinary user's PATH leaves out bpftool, tc and ethtool.
SYSTEM_PATH = ":/usr/local/sbin:/usr/sbin:/sbin"
ENDING_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000
OWN_NETNS = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)

T = TypeVar("T")


class TestbedError(Exception):
    """A failure whose message is meant for the user."""

    __test__ = False


def checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def isolate_mounts() -> None:
    """Hides this process's later mounts from the machine, so that they end with the process."""
    checked(libc.unshare(CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextlib.contextmanager
def in_namespace(path: str | None) -> Iterator[None]:
    """Moves this thread into that network namespace, or into a new one, for the block.

    The sockets that it opens and the processes that it starts meanwhile stay there. Unlike
    "ip netns exec", this mounts no new /sys, which would hide the machine's /sys/fs/bpf.
    """
    with open(OWN_NETNS) as home:
        try:
            if path:
                with open(path) as there:
                    checked(libc.setns(there.fileno(), CLONE_NEWNET))
            else:
                checked(libc.unshare(CLONE_NEWNET))
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and its like back until the block has ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def wait_until(condition: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TestbedError(f"timed out waiting for {what}")
        time.sleep(0.02)
    return result


def read_line(process: subprocess.Popen[str]) -> str:
    """The next line of a process's output. It reads no further, so select() stays truthful."""
    assert process.stdout
    line = b""
    while not line.endswith(b"\n"):
        if not select.select([process.stdout], [], [], PATIENCE)[0]:
            raise TestbedError(f"no output in time from {process.args!r}")
        if not (byte := os.read(process.stdout.fileno(), 1)):
            raise TestbedError(f"{process.args!r} ended early, after {line!r}")
        line += byte
    return line.decode().rstrip()


def nth_cpu(number: int) -> int:
    """Counts from 0, round and round the CPUs that this process may use."""
    cpus = sorted(os.sched_getaffinity(0))
    return cpus[number % len(cpus)]


def need(*tools: str) -> None:
    for tool in tools:
        if not shutil.which(tool, path=os.environ["PATH"] + SYSTEM_PATH):
            raise TestbedError(
                f"cannot find {tool}; install it with: {ROOT}/scripts/deps build demo")


def need_built(*programs: str) -> None:
    for program in programs:
        if not os.access(BUILD / program, os.X_OK):
            raise TestbedError(
                f"cannot find {BUILD / program}; run make, or point WEIR_BUILD at a build")
