"""Testbeds that one test after another uses, since attaching takes most of a short test's time.

A test asks the fixture 'sites' for a wiring, and gets a testbed on which Weir is attached, with no
controller, no job, no service, no firewall and counters of zero. Afterwards it is brought back to
that state. If its links, addresses, routes or status then differ from what they were, it is closed
instead, so no test inherits such a change. Offloads, sysctls and writes to Weir's maps would go
unnoticed: a test that makes those uses the fixture 'bed', which is its own.
"""

import contextlib
import functools

import maps
from testbed import PATIENCE, WEIR, Testbed

# The maps of each idle box hold about 80 MB.
MOST_IDLE_BOXES = 6


def describe_network(bed):
    return [host.run("ip", "-batch", "-", text="address\nroute\n").stdout
            for host in bed.namespaces]


def describe_status(bed):
    """Without the packets, since the hosts' kernels send some of their own at any time, or the
    programs' ids, which are new once a service has come and gone."""
    statuses = [{**box.ask("status"), "packets": None} for box in bed.boxes]
    for status in statuses:
        for interface in status["interfaces"]:
            del interface["prog_id"]
    return statuses


class Site:
    """An attached testbed, and what it was like at first."""

    def __init__(self, bed):
        self.bed, self.stack = bed, bed.stack
        # Or else one test could use up the ICMP errors that a host may send in the next.
        for host in bed.namespaces:
            host.sysctl("ipv4/icmp_ratelimit", 0)
            host.sysctl("ipv6/icmp/ratelimit", 0)
        self.configs = [box.weir("showconf").stdout for box in bed.boxes]
        self.network, self.status = describe_network(bed), describe_status(bed)

    def lend(self):
        """What the test starts or opens goes on a stack of its own."""
        self.bed.stack = contextlib.ExitStack()
        return self.bed

    def restore(self):
        """Returns whether another test can use it."""
        with self.bed.stack:
            # A controller that is killed would leave its TC filters behind.
            for box in self.bed.boxes:
                if box.controller:
                    box.controller.terminate()
                    box.controller.wait(PATIENCE)
                box.controller, box.logged = None, ""
        self.bed.stack = self.stack
        if describe_network(self.bed) != self.network:
            return False
        for host in self.bed.namespaces:
            host.nft("flush ruleset")
        for box, config in zip(self.bed.boxes, self.configs):
            box.run(WEIR, "apply", "/dev/stdin", text=config)
            for name in "weir_counters", "weir_refusals":
                with maps.pinned(box.pin_dir / "maps" / name) as counters:
                    counters.clear(maps.index(0))
        return describe_status(self.bed) == self.status


class Sites:
    """One process's idle testbeds, by how they were made, and those that are lent to a test."""

    def __init__(self):
        self.idle, self.lent, self.mode = {}, [], "auto"

    def __call__(self, wire, *words, mode=None, ipv6=False, mtu=1500, merge=True, **options):
        """A testbed that is wired by wire(bed, *words, **options), and attached in that mode."""
        mode = mode or self.mode
        key = wire, words, mode, ipv6, mtu, merge, *options.items()
        if not (site := self.idle.pop(key, None)):
            with contextlib.ExitStack() as on_failure:
                bed = on_failure.enter_context(Testbed(mode, ipv6=ipv6, mtu=mtu, merge=merge))
                wire(bed, *words, **options)
                site = Site(bed.attach())
                on_failure.pop_all()
        self.lent.append((key, site))
        return site.lend()

    one_armed = functools.partialmethod(__call__, Testbed.one_armed)
    port_per_host = functools.partialmethod(__call__, Testbed.port_per_host)

    def take_back(self):
        while self.lent:
            key, site = self.lent.pop()
            try:
                if site.restore():
                    self.idle.setdefault(key, site)
            finally:
                if self.idle.get(key) is not site:
                    site.stack.close()
        self.trim(MOST_IDLE_BOXES)

    def trim(self, boxes):
        """Closes those that have been idle longest, until no more boxes than that are left."""
        while sum(len(site.bed.boxes) for site in self.idle.values()) > boxes:
            self.idle.pop(next(iter(self.idle))).stack.close()
