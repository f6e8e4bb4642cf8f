"""A testbed's hosts. Each is a network namespace that shares the machine's files and CPUs.

The words of a command, and the values of its variables, may be anything that str() accepts.
"""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any, ContextManager, Mapping

from .system import PATIENCE, WEIR, TestbedError, in_namespace

if TYPE_CHECKING:
    from .wiring import Testbed


class Host:
    # The process that keeps the namespace alive, where the testbed uses one.
    holder: subprocess.Popen[str]

    def __init__(self, bed: Testbed, name: str) -> None:
        self.bed, self.name = bed, name
        # Its own address, and the address at which it reaches its box.
        self.addr = self.box_addr = ""
        self.env: dict[str, object] = {}
        # The words that popen() puts before each command.
        self.prefix: list[object] = []
        bed.give_namespace(self)

    @property
    def netns(self) -> str:
        """The namespace's path, as nsenter and ip take it."""
        return self.bed.namespaces[self]

    def entered(self) -> ContextManager[None]:
        return in_namespace(self.netns)

    def popen(self, *command: object, env: Mapping[str, object] = {},
              **options: Any) -> subprocess.Popen[str]:
        """Starts a process on this host with subprocess's options. The caller must end it."""
        with self.entered():
            return self.bed.popen([*self.prefix, *command], {**self.env, **env}, **options)

    def start(self, *command: object, **env: object) -> subprocess.Popen[str]:
        """Starts a process with three pipes. It is killed when the testbed closes."""
        with self.entered():
            return self.bed.start(command, **{**self.env, **env})

    def run(self, *command: object, status: int | None = 0, text: str | None = None,
            **env: object) -> subprocess.CompletedProcess[str]:
        """Runs a command with that text as its input. A status of None accepts any."""
        process = self.start(*command, **env)
        out, err = process.communicate(text, timeout=PATIENCE)
        if status not in (None, process.returncode):
            raise TestbedError(f"'{' '.join(map(str, command))}' ended with status "
                               f"{process.returncode} on {self.name}: {out}{err}".rstrip())
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def ip(self, *lines: str) -> None:
        """Runs ip commands, at once or at the end of Testbed.batched()."""
        with self.bed.batched() as batch:
            batch.settings[self] += lines

    def add_addr(self, addr: str, device: str) -> None:
        self.ip(f"addr add {addr}/{64 if ':' in addr else 24} dev {device}")

    def sysctl(self, name: str, value: object) -> None:
        with self.entered():
            Path("/proc/sys/net", name).write_text(str(value))

    def shape(self, device: str, rate: str, queue: str, burst: str) -> None:
        """Limits what leaves by that device. The values are as tc takes them: 500mbit, 4mb."""
        self.run("tc", "qdisc", "replace", "dev", device, "root", "tbf", "rate", rate,
                 "limit", queue, "burst", burst)


class Box(Host):
    """A host that runs Weir, with pinned state of its own."""

    controller: subprocess.Popen[str] | None = None
    # In a tree: the box above, and the address at which this one reaches it.
    parent: Box | None = None
    parent_addr = ""

    def __init__(self, bed: Testbed, name: str, pin_dir: Path) -> None:
        super().__init__(bed, name)
        self.pin_dir = self.env["WEIR_PIN_DIR"] = pin_dir
        # The names of the interfaces to which Weir is to be attached.
        self.ports: list[str] = []

    def plug(self, peer: Host, peer_device: str, gro: bool = True, device: str = "") -> str:
        """Lays a cable from a new interface of this box to the peer. Returns the former's name."""
        device = device or f"port{len(self.ports)}"
        with self.bed.batched() as batch:
            self.bed.cable(self, device, peer, peer_device)
            # Frames that XDP sends into a veth vanish unless the other end has GRO on.
            if gro:
                batch.gro.append((peer, peer_device))
            # A NIC has GRO on by default, and so merges results before they are fanned out.
            if gro and self.bed.merge:
                batch.gro.append((self, device))
        self.ports.append(device)
        return device

    def weir(self, *words: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        return self.run(WEIR, *words, status=status)

    def ask(self, *words: object) -> Any:
        return json.loads(self.weir(*words, "--json").stdout)
