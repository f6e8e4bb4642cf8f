"""Two boxes with one address, draining, the readiness probe, and a controller that is killed."""

import contextlib
import fcntl
import http.client
import os
import re
import socket
import struct
from ipaddress import ip_address

import pytest

import test_rocksdb as rocksdb
from services import (MEMCACHED_PORTS, Client, Raw, Traffic, cache_traffic, ports_of, rpc_request,
                      run_memcached, start_memcached)
from test_local import CPUS, ON_CPUS
from testbed import PATIENCE, ROOT, WEIR, Host, joined, wait_until

HTTP = 9348
RAW_FIELDS = ("--protocol", "raw", "--type-at", "0:1", "--id-at", "1:4")


def probe(host, path="/ready", addr="127.0.0.1", method="GET"):
    with host.entered(), contextlib.closing(
            http.client.HTTPConnection(addr, HTTP, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def unready(host, *words):
    status, text = probe(host, *words)
    assert status == 503, text
    return text


def kill_controller(box):
    box.controller.kill()
    box.controller.wait()


class Pair:
    """Both boxes have 'cache', a real memcached, and 'held', whose one queue the test answers."""

    def __init__(self, bed, client, addr):
        self.bed, self.client, self.addr = bed, client, addr
        server = bed.hosts[0]
        run_memcached(bed, server, server.addr)
        self.queue, self.asked = server.udp(6000), 0
        for box in bed.boxes:
            box.weir("service", "add", "cache", "--listen", bed.endpoint(addr, 11211),
                     "--protocol", "memcached", "--shared")
            box.weir("backend", "add", "cache", ports_of(bed, server, MEMCACHED_PORTS))
            box.weir("service", "add", "held", "--listen", bed.endpoint(addr, 5000), *RAW_FIELDS,
                     "--shared")
            box.weir("backend", "add", "held", bed.endpoint(server.addr, 6000))

    def hold(self, box):
        """Leaves a request in flight through that box."""
        def attempt():
            sock = Client(self.client, 5000, self.addr).sock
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
        return sum(row["requests"] for row in box.ask("backend", "list", "cache")["backends"])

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


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_draining_under_vrrp_loses_nothing(make_bed, tmp_path, ipv6):
    bed = make_bed(ipv6=ipv6)
    pair = vrrp_pair(bed, tmp_path)
    first, second = bed.boxes
    with cache_traffic(pair.client, pair.addr) as traffic:
        held = pair.hold(first)
        first.weir("drain")
        wait_for_master(pair, second)
        wait_until(lambda: first.ask("service", "list")["services"][1]["address"] == "absent",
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
        kill_controller(first)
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
        ready = [box for box, hop in self.hops.items()
                 if probe(self, "/ready/cache", hop)[0] == 200]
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
    kill_controller(dead)
    wait_until(lambda: "dead" in router.run("ip", "route", "show", pair.addr).stdout, "the route")
    pair.queue.sendto(*doomed[2:])
    pair.release(safe)
    with cache_traffic(pair.client, pair.addr) as traffic:
        pass
    assert pair.served_by(alive) == traffic.sent and not alive.drops()
    doomed[0].setblocking(False)
    with pytest.raises(BlockingIOError):
        doomed[0].recv(99)


def test_servers_are_never_asked_from_a_shared_address(bed):
    server, client = bed.one_armed(2).attach().hosts
    bed.weir("service", "add", "raw", "--listen", f"{client.box_addr}:5000", *RAW_FIELDS,
             "--shared")
    assert "an address of its own" in bed.refusal("backend", "add", "raw", f"{server.addr}:6000")
    bed.box.add_addr(bed.address(0, 200), "port0")
    bed.weir("backend", "add", "raw", f"{server.addr}:6000")
    queue = server.udp(6000)
    Client(client, 5000).sock.send(bytes(5))
    assert queue.recvfrom(99)[1][0] == bed.address(0, 200)

    for addr, words in [("0.0.0.0", ["--shared"]), ("224.0.0.1", ["--shared"]),
                        (bed.address(0, 100), [])]:
        assert "not an address of this host" in bed.refusal(
            "service", "add", "other", "--listen", f"{addr}:53", "--protocol", "dns", *words)


def test_the_probe_says_why_a_box_is_not_ready(bed):
    server, client = bed.one_armed(2).attach("--mode", "generic").serve("--http", HTTP).hosts
    box = bed.box
    assert probe(box) == (200, "ready\n") and probe(box, method="HEAD") == (200, "")
    assert [probe(box, path)[0] for path in ["/", "/readyx"]] == [404, 404]
    assert probe(box, method="POST")[0] == 405
    with pytest.raises(ConnectionRefusedError):
        probe(client, addr=box.addr)

    assert "no service 'raw'" in unready(box, "/ready/raw")
    raw = Raw(bed, server, client)
    assert probe(box, "/ready/raw")[0] == 200
    bed.weir("backend", "drain", "raw", raw.backend)
    assert "all are drained" in unready(box, "/ready/raw") and probe(box)[0] == 200

    bed.weir("drain")
    kill_controller(box)
    box.serve("--http", f":{HTTP}")
    assert "draining" in unready(box) and bed.ask("status")["draining"]
    bed.weir("undrain")
    assert probe(box)[0] == 200 and not bed.ask("status")["draining"]
    box.ip("link set port0 down")
    assert "no attached interface is up" in unready(box)
    bed.stop_controller()


def test_the_probe_outlasts_a_held_lock_and_idle_connections(bed):
    box = bed.one_armed(1).attach().serve("--http", HTTP).box
    folder = os.open(bed.pin_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        assert probe(box)[0] == 200
    finally:
        os.close(folder)

    def open_files():
        return len(os.listdir(f"/proc/{box.controller.pid}/fd"))

    usual = open_files()
    with box.entered():
        idle = [bed.stack.enter_context(socket.create_connection(
            ("127.0.0.1", HTTP), PATIENCE, ("127.0.0.2", 0))) for _ in range(40)]
        garbled = bed.stack.enter_context(socket.create_connection(("127.0.0.1", HTTP), PATIENCE))
    garbled.sendall(b"GET /" + b"x" * 20000)
    assert probe(box)[0] == 200 and idle[-1].recv(1) == b"" and open_files() < usual + 30


def test_bad_http_addresses_are_refused(bed):
    bed.one_armed(1).attach()
    for text in ["", "0", "65536", "1234567890", "127.0.0.1", "[::1]"]:
        bed.weir("serve", "--http", text, status=2)
    assert "cannot listen for HTTP" in bed.refusal("serve", "--http", f"{bed.hosts[0].addr}:80")
    bed.serve("--http", f"[::1]:{HTTP}")
    assert probe(bed.box, addr="::1")[0] == 200


def test_waiting_names_what_is_still_in_flight(bed):
    server, client = bed.one_armed(2).attach().serve().add_job(1).hosts
    raw = Raw(bed, server, client)
    for words in [["--idle", "1s"], ["--wait", "1s"], ["--wait", "soon"]]:
        bed.weir("drain", *words, status=2)

    def left():
        return bed.weir("drain", "--wait", "1ms", "--idle", "1ms", status=None).stderr

    def reply_is_named():
        request = raw.send()
        index, datagram, sender = raw.take()
        why = left()
        raw.queues[index].sendto(datagram, sender)
        return raw.sock.recv(99) == request and "has yet to answer for the service 'raw'" in why

    wait_until(reply_is_named, "a reply that is due")
    worker, = joined(bed.workers(1, "-"))
    assert "the job 'job' is running" in left()
    worker.finish()
    wait_until(lambda: not left(), "the box to be idle")

    start_memcached(bed, server, client)
    with cache_traffic(client, client.box_addr):
        wait_until(lambda: "still come for the service 'cache'" in bed.weir(
            "drain", "--wait", "200ms", "--idle", "200ms", status=None).stderr, "arrivals")

    bed.weir("undrain")
    waiting = bed.box.start(WEIR, "drain", "--wait", "1min", "--idle", "1min")
    wait_until(lambda: bed.ask("status")["draining"], "the drain")
    bed.weir("undrain")
    assert "back into use" in waiting.communicate(timeout=PATIENCE)[1] and waiting.returncode == 1


def remote_queues(bed, client, _):
    start_memcached(bed, bed.hosts[0], client)
    return cache_traffic(client, client.box_addr)


def local_ports(bed, client, _):
    here = client.box_addr
    run_memcached(bed, bed.box, here, [11212, 11213])
    bed.weir("service", "add", "cache", "--listen", f"{here}:11211", "--protocol", "memcached")
    cpus = ON_CPUS if CPUS == [CPUS[0], CPUS[0] + 1] else ""
    bed.weir("backend", "add", "cache", f"{here}:11212-11213{cpus}")
    return cache_traffic(client, here)


def local_sockets(bed, client, folder):
    here = f"{client.box_addr}:7000"
    if CPUS != [CPUS[0], CPUS[0] + 1] or not rocksdb.ROCKSDB.exists():
        pytest.skip("needs two adjacent CPUs, and RocksDB")
    rocksdb.start(bed, bed.box, client.box_addr, folder, "--mode", "reuseport")
    bed.weir("service", "add", "store", "--listen", here, "--protocol", "weir")
    bed.weir("backend", "add", "store", f"{here}{ON_CPUS}")
    return Traffic(client, 7000, client.box_addr,
                   lambda number: rpc_request(1, number),
                   lambda reply: struct.unpack("!I", reply[4:8])[0])


@pytest.mark.parametrize("service", [remote_queues, local_ports, local_sockets])
def test_services_do_not_notice_a_killed_controller(bed, service, tmp_path):
    """With a job, each start also changes the TC filters."""
    bed.one_armed(2).attach().serve().add_job(2)
    with service(bed, bed.hosts[1], tmp_path) as traffic:
        for head_start in [0, 4, 12]:
            kill_controller(bed.box)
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
