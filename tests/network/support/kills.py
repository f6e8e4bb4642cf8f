"""Killing a command at a chosen system call, with strace. WEIR_SOAK=1 chooses every one."""

import collections
import itertools
import os
import re
import signal

SOAK = bool(os.environ.get("WEIR_SOAK"))
# As strace prints them: the calls that change maps, pins, folders, interfaces and sockets.
CHANGES = re.compile(r"bpf\(BPF_(MAP_UPDATE|MAP_DELETE|OBJ_PIN|LINK_(UPDATE|DETACH))\w*"
                     r"(, \{(batch=\{)?map_fd=\d+)?"
                     r"|(mkdir|rmdir|unlink|rename)\w*\(|setsockopt.*REUSEPORT_E?BPF"
                     r"|sendto.*nlmsg_type=(RTM_(NEW|DEL|SET)(LINK|QDISC|TFILTER)"
                     r"|0x(13|2[45cd])\b)")
CALLS = "bpf,sendto,setsockopt,/^(mkdir|rmdir|unlink|rename)"


def traced(bed, command, *options):
    # LeakSanitizer cannot work under a tracer.
    return bed.box.run("strace", "-qq", *options, *command, status=None,
                       ASAN_OPTIONS="detect_leaks=0")


def find_steps(bed, command):
    """Runs a command, and returns its changes: each system call, its number, and its kind."""
    done = traced(bed, command, "-e", f"trace={CALLS}")
    assert done.returncode == 0, done.stderr[-999:]
    counts, steps = collections.Counter(), []
    for line in done.stderr.splitlines():
        call = line.partition("(")[0]
        counts[call] += 1
        if change := CHANGES.match(line):
            steps.append((call, counts[call], change[0][:40]))
    assert steps
    return steps


def sample(steps, most):
    """Steps from all through the command. Of a row of like steps, the second is the telling one."""
    if SOAK:
        return steps
    rows = [list(row) for _, row in itertools.groupby(steps, lambda step: step[2])]
    steps = [row[:2][-1] for row in rows[1:] or rows]
    return [steps[i] for i in sorted({(2 * n + 1) * len(steps) // (2 * most) for n in range(most)})]


def kill_at(bed, command, step):
    """The signal comes before the call does anything."""
    call, number, _ = step
    done = traced(bed, command, "-o", "/dev/null", "-e", f"trace={call}",
                  "-e", f"inject={call}:signal=KILL:when={number}")
    return done.returncode == -signal.SIGKILL
