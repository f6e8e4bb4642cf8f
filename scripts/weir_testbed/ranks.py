"""Running a command as all of a standard testbed's ranks at once, directly or through mpirun."""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import signal
import stat
import subprocess
import time
from typing import Callable, Mapping, Sequence

from .hosts import Host
from .standard import StandardTestbed
from .system import BUILD, ROOT, TestbedError, need, need_built

# Once a process has failed, the others get this long to say what they saw of it.
GRACE_SECONDS = 1
# Takes a process's label and a line of its output, as soon as that is printed.
Echo = Callable[[str, str], object]


def run_together(places: Mapping[str, tuple[Host, Mapping[str, object]]], command: Sequence[object],
                 echo: Echo | None = None, timeout: float | None = None) -> list[str]:
    """Runs a command once for each label, on that host and with those variables.

    Returns each one's output, errors included. If one fails, the rest are ended, since they would
    wait minutes for it. The error then holds all the output, unless echo has had it already.
    """
    outputs = dict.fromkeys(places, "")
    failures: list[str] = []
    deadline = timeout and time.monotonic() + timeout
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for label, (host, env) in places.items():
            # Not a session each: Linux schedules those as groups, and then a rank that yields the
            # CPU does not give it to the rank that it waits for.
            try:
                process = stack.enter_context(host.popen(
                    *command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT, preexec_fn=os.setpgrp))
            except OSError as error:
                raise TestbedError(f"cannot run {command[0]} on {label}: {error.strerror}")
            stack.callback(end_group, process)
            assert process.stdout
            selector.register(process.stdout, selectors.EVENT_READ, (label, process, bytearray()))
        while selector.get_map() and not (deadline and time.monotonic() > deadline):
            for key, _ in selector.select(deadline and deadline - time.monotonic()):
                label, process, unread = key.data
                more = os.read(key.fd, 65536)
                unread += more
                whole = unread.rfind(b"\n") + 1 if more else len(unread)
                for line in unread[:whole].decode(errors="replace").splitlines():
                    outputs[label] += line + "\n"
                    if echo:
                        echo(label, line)
                del unread[:whole]
                if not more:
                    selector.unregister(key.fd)
                    if status := process.wait():
                        failures.append(f"failed on {label}, with status {status}")
                        deadline = time.monotonic() + GRACE_SECONDS
        if selector.get_map():
            failures.append(f"did not end in {timeout} seconds")
    if failures:
        said = "".join(f"\n{label}: {line}" for label, output in outputs.items()
                       for line in output.splitlines() if not echo)
        raise TestbedError(f"{command[0]} {failures[0]}{said}")
    return list(outputs.values())


def end_group(process: subprocess.Popen[str]) -> None:
    """Ends a process that is still running, and its children."""
    for number in signal.SIGTERM, signal.SIGKILL:
        if process.returncode is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)


def on_host(host: Host, *command: object, env: Mapping[str, object] = {}, echo: Echo | None = None,
            timeout: float | None = None) -> str:
    """For a command that takes too long for Host.run(), or whose output is shown as it comes."""
    return run_together({host.name: (host, env)}, command, echo, timeout)[0]


def on_workers(bed: StandardTestbed, *command: object, env: Mapping[str, object] = {},
               echo: Echo | None = None, timeout: float | None = None) -> list[str]:
    """Returns the outputs in the order of the ranks. The labels are worker0, worker0.1, ..."""
    procs = bed.settings.procs
    places = {worker.name + (f".{local}" if local else ""):
              (worker, dict(env, RANK=number * procs + local))
              for number, worker in enumerate(bed.workers) for local in range(procs)}
    return run_together(places, command, echo, timeout)


def drop_privileges(bed: StandardTestbed) -> None:
    """From now on the workers' ranks have no capabilities, and no key. They belong to nobody or,
    where the build is out of that user's reach, to the build's owner."""
    is_public = all(path.stat().st_mode & stat.S_IXOTH for path in (BUILD, *BUILD.parents))
    user = pwd.getpwnam("nobody") if is_public else pwd.getpwuid(BUILD.stat().st_uid)
    for worker in bed.workers:
        worker.env.update(WEIR_KEY_FILE="", HOME=user.pw_dir)
        worker.prefix = ["setpriv", "--reuid", user.pw_uid, "--regid", user.pw_gid,
                         "--clear-groups", "--bounding-set", "-all", "--inh-caps", "-all"]


def mpirun(bed: StandardTestbed, *words: object, weir: bool) -> list[object]:
    """The command, for worker0, that starts an MPI program as the ranks, with or without Weir."""
    need("mpirun")
    if weir:
        need_built("libweir-mpi.so")
        words = ("-x", f"LD_PRELOAD={BUILD}/libweir-mpi.so", *words)
    hosts = ",".join(f"{worker.addr}:{bed.settings.procs}" for worker in bed.workers)
    # mpirun numbers the ranks itself. The hosts share the machine's cores, so the ranks must
    # neither bind to one nor spin.
    return ["env", "-u", "RANK", "-u", "WORLD_SIZE", f"WEIR_TESTBED={bed.name}",
            "mpirun", "--allow-run-as-root", "--host", hosts,
            "--mca", "plm_rsh_agent", f"{ROOT}/scripts/testbed-mpirun --agent",
            "--mca", "plm_rsh_no_tree_spawn", 1, "--mca", "rtc", "^hwloc", "--mca", "pml", "ob1",
            "--mca", "btl", "tcp,vader,self", "--bind-to", "none",
            "--mca", "mpi_yield_when_idle", 1, *words]


def mpich_launch(hosts: Sequence[Host], ranks: int, preload: str,
                 launcher: object = "mpiexec.mpich") -> list[object]:
    """The words that start the program after them as MPICH's ranks, a block on each host."""
    need(str(launcher))
    need_built("tests/frameworks/mpi/for_mpich.so")
    slots = -(-ranks // len(hosts))
    env = {"UCX_TLS": "self,sm"} if len(hosts) == 1 else {
        # The launcher takes the hosts for one, whose ranks would use shared memory.
        "MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "eth0"}
    # UCX looks for interfaces in /sys, which shows the namespace of whoever mounted it.
    enter = (f'set -- {" ".join(str(host.netns) for host in hosts)} "$@"; '
             f'eval "net=\\${{$((PMI_RANK / {slots} + 1))}}"; shift {len(hosts)}; '
             'exec nsenter --net="$net" unshare --mount sh -c '
             '\'mount -t sysfs sysfs /sys && exec "$@"\' sh "$@"')
    return [launcher, "-n", ranks, "sh", "-c", enter, "sh", "env", "-u", "RANK", "-u", "WORLD_SIZE",
            f"LD_PRELOAD={preload} {BUILD}/tests/frameworks/mpi/for_mpich.so",
            *(f"{name}={value}" for name, value in env.items())]
