"""Running the scripts as a user would, and looking for what they leave behind."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
import uuid
from pathlib import Path

from weir_testbed import BUILD, IN_GUEST, ROOT  # noqa: F401

SCRIPTS = ROOT / "scripts"
# Seconds after which anything counts as hung.
PATIENCE = 900 if IN_GUEST else 180


def stand_in(folder, name, body):
    path = folder / name
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


def read_until(fd, pattern):
    seen, deadline = b"", time.monotonic() + PATIENCE
    while not re.search(pattern.encode(), seen):
        left = max(deadline - time.monotonic(), 0)
        assert select.select([fd], [], [], left)[0], f"no {pattern!r} in time, after {seen!r}"
        more = os.read(fd, 4096)
        assert more, f"no {pattern!r} in {seen!r}"
        seen += more


def processes_with(text, where="cmdline"):
    """The ids and names of the processes that have the text in that file of theirs in /proc."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(text) in (process / where).read_bytes():
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def restore_signals():
    # A shell's background job starts with SIGINT ignored, and bash could then not trap it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Shell:
    """Marks the environment of all that it starts, to tell it from the machine's other work."""

    def __init__(self, stand_ins):
        self.stand_ins = stand_ins
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.env = {**os.environ, "WEIR_TESTBED": self.name,
                    "PATH": f"{stand_ins}:{os.environ['PATH']}:/usr/sbin:/sbin"}
        self.env.pop("WEIR_USE_GUEST", None)
        self.testbeds, self.started = [self.name], []

    def stand_in(self, name, body):
        stand_in(self.stand_ins, name, body)

    def start(self, *command, **env):
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env={**self.env, **env}, text=True, stdin=pipe,
                                   stdout=pipe, stderr=pipe, start_new_session=True,
                                   preexec_fn=restore_signals)
        self.started.append(process)
        if command[0] in (SCRIPTS / "demo", *SCRIPTS.glob("bench*")):
            self.testbeds.append(f"{command[0].name}-{process.pid}")
        return process

    def run(self, *command, status=0, text=None, **env):
        process = self.start(*command, **env)
        out, err = process.communicate(text, timeout=PATIENCE)
        assert process.returncode == status, f"{command}: {out}{err}"
        return subprocess.CompletedProcess(command, status, out, err)

    def testbed(self, *words, **options):
        return self.run(SCRIPTS / "testbed", *words, **options)

    def processes(self):
        return processes_with(f"WEIR_TESTBED={self.name}", "environ")

    def assert_nothing_left(self):
        """With no mount and no process to hold it, a namespace is gone too."""
        mounts = Path("/proc/self/mounts").read_text()
        for name in self.testbeds:
            assert f"weir-testbed.{name}/" not in mounts
            assert not Path(f"/run/weir-testbed.{name}").exists()
        # A process that has been told to end may need a turn on a CPU to do so.
        deadline = time.monotonic() + 10
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not left

    def close(self):
        for process in self.started:
            with process:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        for path in self.stand_ins.iterdir():
            path.unlink()
        for name in self.testbeds:
            self.testbed("down", "--name", name)
