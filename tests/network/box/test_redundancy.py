"""Two boxes with one address, of which one is drained or dies, and a controller that is killed."""

import re
import struct
from ipaddress import ip_address

import pytest

from metrics import HTTP, get
from servers import MEMCACHED_PORTS, run_memcached, run_rocksdb, start_memcached
from services import (CPUS, ON_CPUS, RAW_FIELDS, add_service, needs_adjacent_cpus, ports_of,
                      rpc_request)
from testbed import ROOT, WEIR, Host, wait_until
from traffic import Traffic, cache_traffic


class Pair:
    """Both boxes have 'cache', a real memcached, and 'held', whose one queue the test answers."""

    def __init__(self, bed, client, addr):
        self.bed, self.client, self.addr = bed, client, addr
        server = bed.hosts[0]
        run_memcached(bed, server, server.addr)
        self.queue, self.asked = server.udp(6000), 0
        for box in bed.boxes:
            add_service(box, "cache", "memcached", bed.endpoint(addr, 11211),
                        ports_of(bed, server, MEMCACHED_PORTS), "--shared")
            add_service(box, "held", "raw", bed.endpoint(addr, 5000),
                        bed.endpoint(server.addr, 6000), *RAW_FIELDS, "--shared")

    def hold(self, box):
        """Leaves a request in flight through that box."""
        def attempt():
            sock = self.client.connect(5000, self.addr)
            self.asked += 1
            request = struct.pack("!BI", 0, self.asked)
            sock.send(request)
            held = (sock, request, *self.queue.recvfrom(99))
            source = ip_address(held[3][0])
            assert source in [ip_address(one.addr) for one in self.bed.boxes]
            if source == ip_address(box.addr):
                return held
            self.release(held)

        return wait_until(attempt, f"a flow through {box.name}")

    def release(self, held):
        sock, request, datagram, sender = held
        self.queue.sendto(datagram, sender)
        assert sock.recv(99) == request

    def served_by(self, box):
        return sum(row["requests"] for row in box.list("backend", "cache"))

    def expect_all_served_once(self, traffic):
        counts = [self.served_by(box) for box in self.bed.boxes]
        assert all(counts) and sum(counts) == traffic.sent and not traffic.waiting
        assert not any(box.drops() for box in self.bed.boxes)


def holds(box, addr):
    return f" {ip_address(addr)}/" in box.run("ip", "-o", "address").stdout


def start_keepalived(box, addr, priority, folder):
    """With the manual's configuration. An IPv6 address gets the subnet's prefix length, which
    makes it the one that Linux prefers as a source."""
    manual = (ROOT / "docs/services/redundancy.md").read_text()
    text = re.search(r"```\n(global_defs.*?)```", manual, re.S)[1]
    for old, new in [("eth0", "port0"), ("priority 120", f"priority {priority}"),
                     ("10.0.0.100", addr + "/64" * (":" in addr))]:
        text = text.replace(old, new)
    config = folder / f"{box.name}.conf"
    config.write_text(text)
    return box.start("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c",
                     f"mount -t tmpfs run /run && exec keepalived -nlP -f {config} 2>{config}.log")


def vrrp_pair(bed, folder):
    _, client = bed.one_armed(2, boxes=2).attach().serve("--http", HTTP).hosts
    pair = Pair(bed, client, bed.address(0, 100))
    for box, priority in zip(bed.boxes, [120, 100]):
        # A NIC ignores frames for others, and a veth does not.
        bed.switch.run("bridge", "link", "set", "dev", box.name, "flood", "off")
        box.keepalived = start_keepalived(box, pair.addr, priority, folder)
    wait_until(lambda: sum("VRRP_Script(weir) succeeded" in log.read_text()
                           for log in folder.glob("*.log")) == 2, "the probes")
    wait_for_master(pair, bed.box)
    return pair


def wait_for_master(pair, master):
    wait_until(lambda: all(holds(box, pair.addr) == (box is master) for box in pair.bed.boxes),
               f"{master.name} to take the address")


@pytest.mark.long_variants
@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_draining_under_vrrp_loses_nothing(make_bed, tmp_path, ipv6):
    bed = make_bed(ipv6=ipv6)
    pair = vrrp_pair(bed, tmp_path)
    first, second = bed.boxes
    with cache_traffic(pair.client, pair.addr) as traffic:
        held = pair.hold(first)
        first.weir("drain")
        wait_for_master(pair, second)
        wait_until(lambda: first.list("service")[1]["address"] == "absent",
                   "the controller to notice")
        pair.release(held)
        assert first.ask("drain", "--wait", "1min", "--idle", "200ms")["idle"]

        held = pair.hold(second)
        first.weir("undrain")
        wait_for_master(pair, first)
        pair.release(held)
    pair.expect_all_served_once(traffic)


def test_a_death_under_vrrp_loses_only_what_was_sent_to_the_dead(bed, tmp_path):
    pair = vrrp_pair(bed, tmp_path)
    first, second = bed.boxes
    mac = second.run("ip", "-br", "link", "show", "port0").stdout.split()[2]
    with cache_traffic(pair.client, pair.addr) as traffic:
        first.ip("link set port0 down")
        first.keepalived.kill()
        first.kill_controller()
        wait_until(lambda: mac in pair.client.run("ip", "neighbour", "show", pair.addr).stdout,
                   "the client to hear of the move")
        traffic.forgive()
    assert pair.served_by(second) and not second.drops()
    assert pair.served_by(first) + pair.served_by(second) >= traffic.sent - len(traffic.waiting)


class Router(Host):
    """Between a client and the boxes, with a cable to each."""

    def __init__(self, bed, addr):
        super().__init__(bed, "router")
        self.addr, self.hops = addr, {}
        for name in ["ip_forward", "fib_multipath_hash_policy",
                     "conf/all/ignore_routes_with_linkdown"]:
            self.sysctl(f"ipv4/{name}", 1)
        for net, box in enumerate(bed.boxes, 1):
            self.hops[box] = bed.address(net, 1)
            box.add_addr(self.hops[box], box.plug(self, box.name))
            box.ip(f"addr add {addr}/32 dev lo")
            self.add_addr(bed.address(net, 254), box.name)
        self.client = Host(bed, "client")
        bed.cable(self.client, "eth0", self, "client")
        self.add_addr(bed.address(9, 254), "client")
        self.client.add_addr(bed.address(9, 1), "eth0")
        self.client.ip(f"route add {addr} via {bed.address(9, 254)}")

    def check_health(self):
        ready = [box for box, hop in self.hops.items() if get(self, "/ready/cache", hop)[0] == 200]
        self.ip(f"route replace {self.addr} "
                + " ".join(f"nexthop via {self.hops[box]}" for box in ready))
        return ready


def ecmp_pair(bed):
    router = Router(bed.one_armed(1, boxes=2), bed.address(100, 1))
    bed.attach()
    for box in bed.boxes:
        box.serve("--http", f"{router.hops[box]}:{HTTP}")
    pair = Pair(bed, router.client, router.addr)
    assert router.check_health() == bed.boxes
    return pair, router


@pytest.mark.smoke
def test_draining_under_ecmp_loses_nothing(bed):
    pair, router = ecmp_pair(bed)
    with cache_traffic(pair.client, pair.addr) as traffic:
        for box, other in [bed.boxes, bed.boxes[::-1]]:
            held = pair.hold(box)
            box.weir("drain")
            traffic.flow()
            assert router.check_health() == [other]
            pair.release(held)
            box.weir("drain", "--wait", "1min", "--idle", "200ms")
            served = pair.served_by(box)
            traffic.flow()
            assert pair.served_by(box) == served
            box.weir("undrain")
            assert router.check_health() == bed.boxes
    pair.expect_all_served_once(traffic)


def test_a_death_under_ecmp_loses_only_what_is_in_flight_there(bed):
    pair, router = ecmp_pair(bed)
    dead, alive = bed.boxes
    doomed, safe = pair.hold(dead), pair.hold(alive)
    dead.ip("link set port0 down", "link set port1 down")
    dead.kill_controller()
    wait_until(lambda: "dead" in router.run("ip", "route", "show", pair.addr).stdout, "the route")
    pair.queue.sendto(*doomed[2:])
    pair.release(safe)
    with cache_traffic(pair.client, pair.addr) as traffic:
        pass
    assert pair.served_by(alive) == traffic.sent and not alive.drops()
    doomed[0].setblocking(False)
    with pytest.raises(BlockingIOError):
        doomed[0].recv(99)


def test_servers_are_never_asked_from_a_shared_address(sites):
    site = sites.one_armed(2)
    server, client = site.hosts
    site.weir("service", "add", "raw", "--listen", f"{client.box_addr}:5000", "--protocol", "raw",
              *RAW_FIELDS, "--shared")
    assert "an address of its own" in site.refusal("backend", "add", "raw", f"{server.addr}:6000")
    site.box.add_addr(site.address(0, 200), "port0")
    site.weir("backend", "add", "raw", f"{server.addr}:6000")
    queue = server.udp(6000)
    client.connect(5000).send(bytes(5))
    assert queue.recvfrom(99)[1][0] == site.address(0, 200)

    for addr, words in [("0.0.0.0", ["--shared"]), ("224.0.0.1", ["--shared"]),
                        (site.address(0, 100), [])]:
        assert "not an address of this host" in site.refusal(
            "service", "add", "other", "--listen", f"{addr}:53", "--protocol", "dns", *words)


def remote_queues(bed, client, _):
    start_memcached(bed, bed.hosts[0], client)
    return cache_traffic(client, client.box_addr)


def local_ports(bed, client, _):
    here = client.box_addr
    run_memcached(bed, bed.box, here, [11212, 11213])
    cpus = ON_CPUS if CPUS[-1] == CPUS[0] + 1 else ""
    add_service(bed, "cache", "memcached", f"{here}:11211", f"{here}:11212-11213{cpus}")
    return cache_traffic(client, here)


def local_sockets(bed, client, folder):
    here = f"{client.box_addr}:7000"
    run_rocksdb(bed.box, client.box_addr, folder, "--mode", "reuseport")
    add_service(bed, "store", "weir", here, f"{here}{ON_CPUS}")
    return Traffic(client, 7000, client.box_addr,
                   lambda number: rpc_request(1, number),
                   lambda reply: struct.unpack("!I", reply[4:8])[0])


@pytest.mark.long_variants
@pytest.mark.parametrize("service", [
    remote_queues, local_ports, pytest.param(local_sockets, marks=needs_adjacent_cpus)])
def test_services_do_not_notice_a_killed_controller(bed, service, tmp_path):
    """With a job, each start also changes the TC filters."""
    bed.one_armed(2).attach().serve().add_job(2)
    with service(bed, bed.hosts[1], tmp_path) as traffic:
        for head_start in [0, 4, 12]:
            bed.box.kill_controller()
            traffic.flow()
            starting = bed.box.start(WEIR, "serve")
            traffic.flow(head_start)
            starting.kill()
            starting.wait()
            bed.serve()
            traffic.flow()
    status = bed.ask("status")
    assert status["packets"]["requests"] == traffic.sent and not bed.drops()
    assert all(row["cost_us"] for row in status["services"][0]["types"])
