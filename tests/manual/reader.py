"""Someone who follows a page of the manual, on a network with the manual's names and addresses."""

import os
import select
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from testbed import BUILD, KEY, PATIENCE, ROOT, read_line

BOXES = {"box": "10.0.0.1", "standby": "10.0.0.2",
         "box-a": "10.0.0.21", "box-b": "10.0.0.22", "box-c": "10.0.0.23"}
HOSTS = {"server": "10.0.0.5", "client": "10.0.0.6", "server2": "10.0.0.7",
         **{f"worker{rank}": f"10.0.0.{10 + rank}" for rank in range(8)}}
STAND_INS = Path(__file__).with_name("stand-ins")
# A block may start PyTorch several times over.
BLOCK_SECONDS = 5 * PATIENCE

# The shell ends in cat, so that its process group's number is not reused before that is killed.
SHELL = 'hostname "$1"; cd "$2"; bash -eo pipefail -c "$3" </dev/null >"$4" 2>&1; echo $?; exec cat'


class Reader:
    """All hosts share a working folder, which looks like a built checkout, and a copy of /etc."""

    def __init__(self, bed, folder):
        self.bed, self.folder = bed, folder
        self.page, self.unread, self.hosts = None, [], {}
        for name in "contrib", "docs", "include", "pyproject.toml", "scripts", "tests", "user":
            (folder / name).symlink_to(ROOT / name)
        (folder / "build").symlink_to(BUILD)
        self.cover_etc()
        bed.new_switch()
        bed.env.update(PATH=f"{STAND_INS}:{BUILD}:/usr/bin:/usr/sbin:/bin:/sbin",
                       PYTHONPATH=str(ROOT / "user/python"), PYTHONDONTWRITEBYTECODE="1",
                       WEIR_BUILD=str(BUILD), WEIR_TESTBED=f"manual-{uuid.uuid4().hex[:12]}",
                       OMP_NUM_THREADS="1")
        bed.stack.callback(subprocess.run, [ROOT / "scripts/testbed", "down"], env=bed.env,
                           check=True, stdout=subprocess.DEVNULL)

    def cover_etc(self):
        """The tests have a mount namespace of their own, so the machine's /etc never changes."""
        layer = self.bed.stack.enter_context(tempfile.TemporaryDirectory())
        subprocess.run(["sh", "-ec", """
            mount -t tmpfs layer "$0"; mkdir "$0/upper" "$0/work"
            mount -t overlay -o "lowerdir=/etc,upperdir=$0/upper,workdir=$0/work" etc /etc
            umount --lazy "$0"
            """, layer], check=True)
        self.bed.stack.callback(subprocess.run, ["umount", "--lazy", "/etc"], check=True)
        shutil.rmtree("/etc/weir", ignore_errors=True)
        Path("/etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        Path("/etc/hosts").write_text("127.0.0.1 localhost\n" + "".join(
            f"{addr} {name}\n" for name, addr in {**BOXES, **HOSTS}.items()))

    def __getitem__(self, name):
        """That host, which is plugged into the switch when it is first needed."""
        if name not in self.hosts:
            bed, addr = self.bed, {**BOXES, **HOSTS}[name]
            host = bed.box if name == "box" else bed.new_box() if name in BOXES else \
                bed.new_host(addr, BOXES["box"])
            host.name, host.addr = name, addr
            bed.plug_switch(host)
            host.add_addr(addr, "eth0")
            host.run("ethtool", "-K", "eth0", "gro", "on")
            bed.switch.run("ethtool", "-K", name, "gro", "on")
            self.hosts[name] = host
        return self.hosts[name]

    def workers(self, count):
        return [self[f"worker{rank}"] for rank in range(count)]

    def serve(self, name="box"):
        """Attaches that box and starts its controller, for a page that takes those as done."""
        self.save("job.key", KEY)
        self[name].weir("attach", "eth0")
        self[name].serve()
        return self[name]

    def serve_job(self, name="box"):
        self.serve(name).add_job(8, name="train")

    def open(self, page):
        self.page, self.unread = page, list(page.blocks)

    def block(self, phrase, *swaps):
        """The first unread block with that phrase. A swap is a text in it and its replacement."""
        found = [block for block in self.unread if phrase in block.text]
        assert found, f"{self.page.path} has no further block with {phrase!r}"
        self.unread.remove(found[0])
        return swapped(found[0].text, *swaps)

    def skip(self, phrase, because):
        assert because
        self.block(phrase)

    def save(self, path, text):
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text(text)

    def start(self, host, text, **env):
        """Returns a function that waits for the output. Background processes last the test."""
        log = tempfile.NamedTemporaryFile("r", dir=self.folder)
        self.bed.stack.enter_context(log)
        shell = host.start("setsid", "unshare", "--uts", "sh", "-c", SHELL, "sh", host.name,
                           self.folder, text, log.name, **env)
        self.bed.stack.callback(os.killpg, shell.pid, signal.SIGKILL)

        def finish():
            ended = select.select([shell.stdout], [], [], BLOCK_SECONDS)[0]
            status = read_line(shell) if ended else "a hang"
            assert status == "0", f"on {host.name}:\n{text}\n{log.read()}"
            return log.read()

        return finish

    def type(self, host, text, **env):
        return self.start(self[host], text, **env)()

    def run(self, host, phrase, *swaps, **env):
        return self.type(host, self.block(phrase, *swaps), **env)

    def on_workers(self, count, text, numbered=None, **env):
        """Each worker gets its rank as RANK, or in place of the last character of numbered."""
        ends = []
        for rank, host in enumerate(self.workers(count)):
            if numbered:
                ends.append(self.start(host, swapped(text, (numbered, f"{numbered[:-1]}{rank}")),
                                       **env))
            else:
                ends.append(self.start(host, text, RANK=rank, WORLD_SIZE=count, **env))
        return [finish() for finish in ends]


def swapped(text, *swaps):
    for old, new in swaps:
        assert old in text, f"no {old!r} in:\n{text}"
        text = text.replace(old, new)
    return text
