"""Testbeds whose cable joins two of QEMU's network cards, in a guest of 'vm-testbed/run --nic'."""

import dataclasses
import subprocess
from pathlib import Path

from .hosts import Host
from .system import wait_until
from .wiring import Self

NET = Path("/sys/class/net")
ANY_MTU = 65535


@dataclasses.dataclass
class Model:
    """What the tests expect of a model's driver. The manual's table of drivers is held to this."""

    # The largest MTU at which it takes Weir's XDP program, from each version of Linux on.
    limits: dict[tuple[int, int], int]
    prefers_tc: bool = False

    def native_mtu(self, kernel: tuple[int, int]) -> int:
        return max((mtu for since, mtu in self.limits.items() if kernel >= since), default=0)

    def picked(self, kernel: tuple[int, int], mtu: int) -> tuple[str, str]:
        """The modes that Weir should pick by itself: with no service, and with one."""
        if mtu > self.native_mtu(kernel):
            return "tc", "generic"
        return "tc" if self.prefers_tc else "native", "native"


MODELS = {
    "igb": Model({(6, 1): 3046}),
    "e1000e": Model({}),
    "vmxnet3": Model({(6, 6): 3494}),
    "virtio-net": Model({(6, 1): 3506, (6, 3): ANY_MTU}, prefers_tc=True),
}


def lend(card: str, host: Host, name: str) -> None:
    """Gives the host that card until its testbed closes. It then comes back with no program or
    setting left on it, since its driver is started anew."""
    device, driver = (NET / card / "device").resolve(), (NET / card / "device/driver").resolve()

    def take_back() -> None:
        for action in "unbind", "bind":
            (driver / action).write_text(device.name)
        new, = (device / "net").iterdir()
        subprocess.run(["ip", "link", "set", new.name, "name", card], check=True)

    host.bed.stack.callback(take_back)
    subprocess.run(["ip", "link", "set", card, "netns", host.netns, "name", name], check=True)
    host.ip(f"link set {name} mtu {host.bed.mtu} up")


def wait_for_link(bed: Self) -> Self:
    """A card takes a second or two to find its link, and some lose it as XDP comes or goes."""
    host, = bed.hosts
    wait_until(lambda: not host.run("ping", "-c", 1, "-W", 0.2, host.box_addr,
                                    status=None).returncode, "the link")
    return bed


def on_cards(bed: Self, model: str) -> Self:
    """Adds one host, whose eth0 and the box's port0 are a pair of that model. Both have the
    settings that their driver gives them."""
    host = bed.new_host(bed.address(0, 1), bed.address(0, 254))
    bed.box.addr = host.box_addr
    for end, (owner, name) in enumerate([(bed.box, "port0"), (host, "eth0")]):
        lend(f"{model}-{end}", owner, name)
        owner.add_addr(owner.addr, name)
    bed.ports.append("port0")
    return wait_for_link(bed)
