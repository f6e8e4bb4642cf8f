"""The testbed that the manual describes: boxes that run Weir, workers, a client and a server.

All that it has is in its namespaces or in one folder, /run/weir-testbed.NAME:

    hosts/HOST  a mount of that host's namespace, which keeps it alive with no process in it
    bpf/        the BPF file system, with each box's pinned state
    key         the job's key
    NAME.log    a daemon's output
    settings    written last, so it shows that the testbed is ready

So the script that made it may end, and another can load it or take it down by its name.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator

from .hosts import Host
from .system import (BUILD, OWN_NETNS, ROOT, TestbedError, in_namespace, need, need_built, nth_cpu,
                     uninterrupted, wait_until)
from .wiring import Testbed

FOLDER_PREFIX = "/run/weir-testbed."
JOB, SERVICE, CACHE_PORT = "train", "cache", 11211
CLIENT_NUMBER, SERVER_NUMBER = 101, 102
MASTER_PORT = 29500
# What adds the workers' vectors. In the last two, their commands are to go under "weir run".
FORMS = "boxes", "hosts", "both"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of scripts/testbed up."""

    workers: int = 4
    procs: int = 1
    boxes: int = 1
    wiring: str = "bridge"
    rate: str = ""
    trunk: str = ""
    mtu: int = 1500
    threads: int = 2
    form: str = "boxes"

    @property
    def ranks(self) -> int:
        return self.workers * self.procs

    @property
    def has_switch(self) -> bool:
        return self.wiring == "bridge" or self.boxes > 1


class StandardTestbed(Testbed):
    """Get one from up() or load()."""

    def __init__(self, name: str, settings: Settings, exists: bool) -> None:
        self.name, self.settings, self.exists = name, settings, exists
        self.folder = folder_of(name)
        self.key_file = self.folder / "key"
        super().__init__(mtu=settings.mtu)
        self.env.update(PATH=f"{BUILD}:{self.env['PATH']}", WEIR_JOB=JOB,
                        WEIR_KEY_FILE=str(self.key_file), WORLD_SIZE=str(settings.ranks))
        self.name_hosts()

    @classmethod
    @contextlib.contextmanager
    def up(cls, settings: Settings = Settings(), name: str = "",
           keep: bool = False) -> Iterator[StandardTestbed]:
        """Makes a testbed with Weir running, for the block. With keep, only a failure ends it."""
        need("ip", "tc", "ss", "ethtool", "mount")
        need_built("weir")
        name = name or f"{Path(sys.argv[0]).name}-{os.getpid()}"
        with contextlib.ExitStack() as undo:
            with uninterrupted():
                try:
                    folder_of(name).mkdir()
                except FileExistsError:
                    raise TestbedError(f"testbed '{name}' is up already; "
                                       "take it down, or choose another --name") from None
                undo.callback(take_down, name)
            with cls(name, settings, exists=False) as bed:
                bed.key_file.touch(0o600)
                bed.key_file.write_text(secrets.token_urlsafe(24) + "\n")
                bed.wire()
                bed.start_weir()
                (bed.folder / "settings").write_text(json.dumps(dataclasses.asdict(settings)))
                yield bed
            if keep:
                undo.pop_all()

    @classmethod
    def load(cls, name: str) -> StandardTestbed:
        """A testbed that is up. This changes nothing, and so needs no root."""
        script, folder = ROOT / "scripts/testbed", folder_of(name)
        if not folder.exists():
            raise TestbedError(
                f"testbed '{name}' is not up; start it with: {script} up --name {name}")
        if not (folder / "settings").exists():
            raise TestbedError(f"testbed '{name}' is not ready; if its start was killed, "
                               f"run: {script} down --name {name}")
        return cls(name, Settings(**json.loads((folder / "settings").read_text())), exists=True)

    def inherited_env(self) -> dict[str, str]:
        """The user's WEIR_* variables stay, but for a key that would override the job's. sudo's
        go, or "weir run" would run its command as a user who cannot read the job's key."""
        return {name: value for name, value in os.environ.items()
                if name not in ("WEIR_KEY", "RANK") and not name.startswith("SUDO_")}

    def mount_bpffs(self) -> str:
        folder = self.folder / "bpf"
        if not self.exists:
            folder.mkdir()
            (self.folder / "hosts").mkdir()
            subprocess.run(["mount", "-t", "bpf", "-o", "mode=700", "bpf", folder], check=True)
        return str(folder)

    def give_namespace(self, host: Host) -> None:
        path = self.namespaces[host] = str(self.folder / "hosts" / host.name)
        if not self.exists:
            Path(path).touch()
            with in_namespace(None):
                subprocess.run(["mount", "--bind", OWN_NETNS, path], check=True)

    def name_hosts(self) -> None:
        """Makes the objects that stand for the hosts, with their addresses and variables."""
        settings = self.settings
        on_bridge = settings.wiring == "bridge"

        def end_host(name: str, number: int) -> Host:
            net, last = (0, number) if on_bridge else (number, 1)
            return self.new_host(self.address(net, last), self.address(net, 254), name)

        for number in range(settings.boxes):
            box = self.new_box() if number else self.box
            box.addr = self.address(0, 254 - number)
        self.workers = [end_host(f"worker{n}", n + 1) for n in range(settings.workers)]
        self.client = end_host("client", CLIENT_NUMBER)
        self.server = end_host("server", SERVER_NUMBER)
        if settings.has_switch:
            self.switch = Host(self, "switch")
        self.by_name = {host.name: host for host in self.namespaces}
        # Boxes on a bridge are stripes, so WEIR_ADDR lists them all.
        stripes = [box.addr for box in self.boxes[1:] if on_bridge]
        for host in self.namespaces:
            host.box_addr = host.box_addr or self.client.box_addr
            host.env["WEIR_ADDR"] = ",".join([host.box_addr, *stripes])
        for number, worker in enumerate(self.workers):
            worker.env["RANK"] = number * settings.procs
            if settings.form != "boxes":
                worker.env.update(MASTER_ADDR=self.workers[0].addr, MASTER_PORT=MASTER_PORT,
                                  WEIR_PIN_DIR=Path(self.bpffs, worker.name))
            if settings.form == "hosts":
                worker.env.update(WEIR_ADDR="", WEIR_JOB="")

    def wire(self) -> None:
        settings = self.settings
        with self.batched():
            for host in self.namespaces:
                host.ip("link set lo up")
            if settings.has_switch:
                self.add_bridge()
                for box in self.boxes:
                    self.plug_trunk(box, device="eth0")
            for host in self.hosts:
                if settings.wiring == "bridge":
                    self.plug_host(host, None)
                else:
                    self.plug_into_rack(host)
        if settings.trunk:
            for box in self.boxes:
                self.shape_trunk(box, settings.trunk)
        if settings.rate:
            for worker in self.workers:
                self.shape_worker(worker, settings.rate)

    def plug_into_rack(self, host: Host) -> None:
        """Neighbouring workers share a box. The boxes route, so every host reaches every other."""
        number = self.workers.index(host) if host in self.workers else 0
        own = self.boxes[number * len(self.boxes) // len(self.workers)]
        self.plug_host(host, own, device=host.name)
        host.ip(f"route add {self.address(0, 0)}/16 via {host.box_addr}")
        own.sysctl("ipv4/ip_forward", 1)
        for box in self.boxes:
            if box is not own:
                box.ip(f"route add {host.addr} via {own.addr}")

    def shape_trunk(self, box: Host, rate: str, queue: str = "8mb", burst: str = "256kb") -> None:
        """Where only boxes add, each sends as much as it receives, so one direction is enough."""
        if self.settings.form == "boxes":
            self.switch.shape(box.name, rate, queue, burst)
        else:
            self.shape_link(box, rate, queue, burst)

    def shape_worker(self, worker: Host, rate: str) -> None:
        # The burst takes two segmented sends, and the queue more than a worker's window.
        queue, burst = "4mb", "128kb"
        if self.settings.form == "boxes":
            worker.shape("eth0", rate, queue, burst)
        else:
            self.shape_link(worker, rate, queue, burst)

    def start_daemon(self, host: Host, *command: object, log: str = "",
                     ready: Callable[[], object] | None = None) -> subprocess.Popen[str]:
        """Starts a process that lasts as long as the testbed, with its output in LOG.log.

        Waits until ready() is true or, by default, until the process has printed "ready".
        """
        path = self.folder / f"{log or Path(str(command[0])).name}.log"
        with path.open("w") as output:
            daemon = host.popen(*command, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                start_new_session=True)
        is_ready = ready or (lambda: "ready" in path.read_text())
        try:
            wait_until(lambda: daemon.poll() is not None or is_ready(), "a daemon")
        except TestbedError:
            daemon.kill()
            daemon.wait()
        if daemon.returncode is not None:
            raise TestbedError(f"'{' '.join(map(str, command))}' did not start on the "
                               f"{host.name}; it said:\n{path.read_text().rstrip()}")
        return daemon

    def start_weir(self, mode: str = "") -> None:
        """Attaches, starts the controllers and adds the job. Racks form a tree under the first."""
        self.mode = mode
        for box in self.boxes:
            box.weir("attach", *box.ports, *(["--mode", mode] if mode else []))
            box.controller = self.start_daemon(box, "weir", "serve",
                                               log=box.name.replace("box", "weir"))
        self.add_job(JOB)

    def add_job(self, name: str, *words: object) -> None:
        """Adds a job of all the ranks on every box, with those further options."""
        for box in self.boxes:
            is_child = box is not self.box and self.settings.wiring == "ports"
            box.weir("job", "add", name, "--ranks", self.settings.ranks, "--key-file",
                     self.key_file, *(["--parent", self.box.addr] if is_child else []), *words)

    def use_mode(self, mode: str) -> None:
        """Has Weir running, attached in that mode or, with "", in the one that it picks."""
        if not self.box.controller or self.mode != mode:
            self.stop_weir()
            self.start_weir(mode)

    def stop_weir(self) -> None:
        """Leaves the boxes as plain Linux hosts, with no jobs or services."""
        for box in self.boxes:
            if box.controller:
                box.controller.terminate()
                box.controller.wait()
                box.controller = None
                box.weir("detach", "--all")

    @property
    def cache_addr(self) -> str:
        """Where the client sends its memcached requests."""
        return f"{self.client.box_addr}:{CACHE_PORT}"

    def cache_queue(self, thread: int) -> str:
        return f"{self.server.addr}:{CACHE_PORT + thread}"

    def start_cache(self) -> None:
        """Starts memcached on the server, and adds a service with a queue for each thread."""
        need("memcached")
        threads = self.settings.threads
        queues = [self.cache_queue(thread) for thread in range(threads)]
        # Given a list of addresses, memcached serves each UDP port from a thread of its own.
        memcached = self.start_daemon(
            self.server, "memcached", "-u", "nobody", "-t", threads, "-U", CACHE_PORT,
            "-l", ",".join(queues),
            ready=lambda: queues[-1] in self.server.run("ss", "-Hlun").stdout.split())
        # A queue stands for a core. Left alone, Linux would often wake two threads on the same one.
        serving = [int(path.parent.name)
                   for path in Path(f"/proc/{memcached.pid}/task").glob("*/comm")
                   if path.read_text() == "mc-worker\n"]
        for number, thread in enumerate(sorted(serving)):
            os.sched_setaffinity(thread, [nth_cpu(number)])
        self.box.weir("service", "add", SERVICE, "--listen", self.cache_addr,
                      "--protocol", "memcached")
        self.box.weir("backend", "add", SERVICE, f"{queues[0]}-{CACHE_PORT + threads - 1}")


def folder_of(name: str) -> Path:
    return Path(FOLDER_PREFIX + name)


def processes_inside(name: str) -> list[int]:
    """The processes on the hosts of the testbed with that name."""
    def identity(path: Path) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            status = path.stat()
            return status.st_dev, status.st_ino
        return None

    hosts = set(map(identity, folder_of(name).glob("hosts/*"))) - {None}
    return [int(process.name) for process in Path("/proc").glob("[0-9]*")
            if identity(process / "ns/net") in hosts]


def take_down(name: str) -> None:
    """Copes with a half-made testbed. Its interfaces, programs and maps go with its mounts."""
    folder, start = folder_of(name), time.monotonic()
    with uninterrupted():
        (folder / "settings").unlink(missing_ok=True)
        while left := processes_inside(name):
            waited = time.monotonic() - start
            if waited > 30:
                raise TestbedError(f"cannot end process {left[0]} in testbed '{name}'; once it has "
                                   f"gone, run: {ROOT}/scripts/testbed down --name {name}")
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM if waited < 2 else signal.SIGKILL)
            time.sleep(0.02)
        mounts = [path for path in [*folder.glob("hosts/*"), *folder.glob("bpf")]
                  if path.stat().st_dev != folder.stat().st_dev]
        if mounts:
            subprocess.run(["umount", "--lazy", *mounts], check=True)
        shutil.rmtree(folder)
