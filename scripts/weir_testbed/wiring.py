"""Making hosts and joining them. A cable is a veth pair, and the switch is a host with a bridge."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, TypeVar

from .hosts import Box, Host
from .system import SYSTEM_PATH, in_namespace

Self = TypeVar("Self", bound="Testbed")


class Batch:
    """Wiring that is put off, so that each host needs one or two runs of ip for all of it."""

    def __init__(self) -> None:
        self.cables: dict[Host, list[str]] = collections.defaultdict(list)
        self.settings: dict[Host, list[str]] = collections.defaultdict(list)
        self.gro: list[tuple[Host, str]] = []

    def run(self) -> None:
        # The cables come first, because a host's settings name devices that other hosts make.
        for host, lines in [*self.cables.items(), *self.settings.items()]:
            host.run("ip", "-batch", "-", text="\n".join(lines) + "\n")
        for host, device in self.gro:
            host.run("ethtool", "-K", device, "gro", "on")


class Testbed:
    """Begins as one box with no cables. Closing it ends its processes, and with them its hosts.

    merge says whether the boxes' own interfaces have GRO on.
    """

    __test__ = False
    # A subclass may have its hosts made of subclasses too.
    host_class, box_class = Host, Box
    switch: Host

    def __init__(self, ipv6: bool = False, mtu: int = 1500, merge: bool = True) -> None:
        self.family = socket.AF_INET6 if ipv6 else socket.AF_INET
        self.mtu, self.merge = mtu, merge
        self.stack = contextlib.ExitStack()
        self.namespaces: dict[Host, str] = {}
        self.batch: Batch | None = None
        self.subnets = itertools.count(1)
        self.bpffs = self.mount_bpffs()
        self.pin_dir = Path(self.bpffs, "weir")
        self.env = self.inherited_env()
        self.env.update(WEIR_PIN_DIR=str(self.pin_dir), LIBXDP_BPFFS=self.bpffs)
        self.env["PATH"] += SYSTEM_PATH
        self.box = self.box_class(self, "box", self.pin_dir)
        self.boxes, self.ports = [self.box], self.box.ports
        # The hosts that are neither boxes nor the switch.
        self.hosts: list[Host] = []

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stack.close()

    def inherited_env(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not name.startswith("WEIR_")}

    def mount_bpffs(self) -> str:
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        subprocess.run(["mount", "-t", "bpf", "bpf", folder], check=True)
        self.stack.callback(subprocess.check_call, ["umount", folder])
        return folder

    def give_namespace(self, host: Host) -> None:
        """The holder reads a pipe from this process, so it ends even if this one is killed."""
        with in_namespace(None):
            host.holder = self.start(["cat"])
        self.namespaces[host] = f"/proc/{host.holder.pid}/ns/net"
        # Otherwise a new IPv6 address could not be used for a second or two.
        host.sysctl("ipv6/conf/default/accept_dad", 0)
        host.ip("link set lo up")

    def popen(self, command: Iterable[object], env: Mapping[str, object],
              **options: Any) -> subprocess.Popen[str]:
        variables = {**self.env, **{name: str(value) for name, value in env.items()}}
        return subprocess.Popen(list(map(str, command)), env=variables, text=True, **options)

    def start(self, command: Iterable[object], **env: object) -> subprocess.Popen[str]:
        """As Host.start(), but in the namespace that this thread is in."""
        pipe = subprocess.PIPE
        process = self.popen(command, env, stdin=pipe, stdout=pipe, stderr=pipe)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    @contextlib.contextmanager
    def batched(self) -> Iterator[Batch]:
        """Puts off the block's cables and Host.ip() commands until the outermost block ends."""
        if self.batch:
            yield self.batch
            return
        batch = self.batch = Batch()
        try:
            yield batch
        finally:
            self.batch = None
        batch.run()

    def address(self, net: int, host: int) -> str:
        """198.18.0.0/15 is set aside for benchmarks, so these are nobody's real addresses."""
        return f"fd57:{net}::{host}" if self.family == socket.AF_INET6 else f"198.18.{net}.{host}"

    def endpoint(self, addr: str, port: int) -> str:
        return f"[{addr}]:{port}" if self.family == socket.AF_INET6 else f"{addr}:{port}"

    def new_host(self, addr: str, box_addr: str, name: str = "") -> Host:
        host = self.host_class(self, name or f"host{len(self.hosts)}")
        host.addr, host.box_addr = addr, box_addr
        self.hosts.append(host)
        return host

    def new_box(self) -> Box:
        name = f"box{len(self.boxes)}"
        self.boxes.append(self.box_class(self, name, Path(self.bpffs, name)))
        return self.boxes[-1]

    def new_switch(self) -> None:
        self.switch = self.host_class(self, "switch")
        self.add_bridge()

    def add_bridge(self) -> None:
        self.switch.ip(f"link add br0 mtu {self.mtu} up type bridge")
        # Where br_netfilter is loaded it would take every frame through iptables, which no real
        # switch does.
        with self.switch.entered():
            for knob in Path("/proc/sys/net/bridge").glob("bridge-nf-call-*"):
                knob.write_text("0")

    def cable(self, host: Host, device: str, peer: Host, peer_device: str) -> None:
        with self.batched() as batch:
            batch.cables[host].append(f"link add {device} mtu {self.mtu} up type veth "
                                      f"peer name {peer_device} mtu {self.mtu} netns {peer.netns}")
            peer.ip(f"link set {peer_device} up")

    def plug_switch(self, host: Host) -> None:
        """The switch's end of the cable has the host's name."""
        self.cable(self.switch, host.name, host, "eth0")
        self.switch.ip(f"link set {host.name} master br0")

    def shape_link(self, host: Host, rate: str, queue: str, burst: str) -> None:
        """Limits both directions of a host's link to the switch, or changes that limit.

        The queues are on the switch, so they treat all senders alike: the host's own would miss the
        frames that XDP sends. Linux queues only what leaves a device, so what comes from the host
        is sent through an ifb device, which hands it back to the port on which it came.
        """
        port, inward = host.name, f"{host.name}-in"
        if self.switch.run("ip", "link", "show", inward, status=None).returncode:
            self.switch.ip(f"link add {inward} mtu {self.mtu} up type ifb")
            self.switch.run("tc", "-batch", "-", text=(
                f"qdisc add dev {port} clsact\n"
                f"filter add dev {port} ingress u32 match u32 0 0 "
                f"action mirred egress redirect dev {inward}\n"))
        for device in port, inward:
            self.switch.shape(device, rate, queue, burst)

    def plug_trunk(self, box: Box, gro: bool = True, device: str = "") -> None:
        """Joins a box to the switch, at the address box.addr."""
        box.add_addr(box.addr, box.plug(self.switch, box.name, gro, device))
        self.switch.ip(f"link set {box.name} master br0")

    def plug_host(self, host: Host, box: Box | None, gro: bool = True, device: str = "") -> None:
        """Joins a host to that box or, with none, to the switch, and sets the addresses."""
        if box:
            box.add_addr(host.box_addr, box.plug(host, "eth0", gro, device))
        else:
            self.plug_switch(host)
        host.add_addr(host.addr, "eth0")

    def port_per_host(self: Self, count: int, gro: bool = True, box: Box | None = None) -> Self:
        """Adds hosts that each have a cable to the box, a subnet, and no route to any other."""
        with self.batched():
            for net in itertools.islice(self.subnets, count):
                host = self.new_host(self.address(net, 1), self.address(net, 254))
                self.plug_host(host, box or self.box, gro)
        return self

    def one_armed(self: Self, count: int, gro: bool = True, boxes: int = 1) -> Self:
        """Puts that many hosts and boxes on a switch, in one subnet."""
        with self.batched():
            self.new_switch()
            for number in range(boxes):
                box = self.new_box() if number else self.box
                box.addr = self.address(0, 254 - number)
                self.plug_trunk(box, gro)
            for number in range(1, count + 1):
                self.plug_host(self.new_host(self.address(0, number), self.box.addr), None)
        return self

    def new_rack(self, parent: Box, hosts: int) -> Box:
        """Adds a box with a cable from its port0 to the parent, and one to each of its hosts."""
        with self.batched():
            box, net = self.new_box(), next(self.subnets)
            box.parent, box.parent_addr = parent, self.address(net, 254)
            box.addr = self.address(net, 1)
            box.ports.append("port0")
            parent.add_addr(box.parent_addr, parent.plug(box, "port0"))
            box.add_addr(box.addr, "port0")
            self.port_per_host(hosts, box=box)
        return box
