"""Where a write is involved, a client's requests take effect in the order that it sent them."""

import contextlib
import select
import socket
import struct
import time

import pytest

from servers import start_memcached
from services import POLICIES, add_service, binary, frame, ports_of
from testbed import PATIENCE, wait_until

KEYS = 2000
# Fewer than a server's socket holds, so that none is lost and every wrong value is one of order.
BURST = 40
STORE = struct.pack("!II", 0, 0)


def text_set(key, value):
    return b"set %s 0 0 %d noreply\r\n%s\r\n" % (key, len(value), value)


WRITES = {
    "text": (text_set, lambda key: b"delete %s noreply\r\n" % key),
    "meta": (lambda key, value: b"ms %s %d q\r\n%s\r\n" % (key, len(value), value),
             lambda key: b"md %s q\r\n" % key),
    "binary": (lambda key, value: binary(0x11, key, STORE, value), lambda key: binary(0x14, key)),
}


@pytest.fixture
def site(sites):
    return sites.port_per_host(2)


@pytest.fixture
def cache(site):
    return start_memcached(site.serve(), *site.hosts)


def value_of(sock, key):
    sock.send(frame(1, b"get %s\r\n" % key))
    # memcached answers a quiet binary request with a frame header alone.
    while len(reply := sock.recv(2000)) == 8:
        pass
    return reply[8:].split(b"\r\n")[1]


def values_after(client, requests_for, prefix):
    """Sends each key's requests with no pause, and returns what the keys then hold."""
    values = []
    for first in range(0, KEYS, BURST):
        keys = [b"%s%d" % (prefix.encode(), number) for number in range(first, first + BURST)]
        for key in keys:
            for request in requests_for(key):
                client.sock.send(frame(0, request))
        values += [value_of(client.sock, key) for key in keys]
    return values


@pytest.mark.long_variants
@pytest.mark.parametrize("policy, protocol", [(policy, "text") for policy in POLICIES] +
                         [("auto", "meta"), ("auto", "binary")])
def test_quiet_writes_keep_their_order(site, cache, policy, protocol):
    site.weir("service", "set", "cache", "--policy", policy)
    store, delete = WRITES[protocol]
    prefix = policy + protocol
    assert set(values_after(cache, lambda key: [store(key, b"v"), delete(key)], prefix)) == {b""}
    assert set(values_after(cache, lambda key: [store(key, b"old"), store(key, b"new")],
                            prefix)) == {b"new"}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_read_sees_the_writes_before_it_and_none_after(site, cache, policy):
    site.weir("service", "set", "cache", "--policy", policy)
    for turn in range(20):
        # Each is a new client, whose reads are spread until it first writes.
        sock = site.hosts[1].connect(11211)
        key = b"%s%d" % (policy.encode(), turn)
        for number in range(BURST):
            body = b"get %s\r\n" % key if number % 10 < 9 else text_set(key, b"%d" % number)
            sock.send(frame(number, body))
        for _ in range(BURST - BURST // 10):
            reply = sock.recv(2000)
            tens = struct.unpack("!H", reply[:2])[0] // 10
            assert reply[8:].split(b"\r\n")[1] == (b"%d" % (10 * tens - 1) if tens else b"")


class Queues:
    """A service whose queues the test serves by hand, and so can stall."""

    def __init__(self, bed, protocol, *options):
        server, self.host = bed.hosts
        self.ports = range(6000, 6004)
        self.socks = [server.udp(port) for port in self.ports]
        add_service(bed, "kv", protocol, bed.endpoint(self.host.box_addr, 7000),
                    ports_of(bed, server, self.ports), "--policy", "pallas", *options)
        self.client = self.host.connect(7000)

    def take(self, timeout=PATIENCE):
        """The next request of a client: its queue, its sender and itself. Probes are answered."""
        while ready := select.select(self.socks, [], [], timeout)[0]:
            datagram, sender = ready[0].recvfrom(2000)
            if b"key" in datagram:
                return self.socks.index(ready[0]), sender, datagram
            ready[0].sendto(datagram[:8] + b"VERSION 1\r\n", sender)
        raise socket.timeout("no request arrived")

    def send(self, request):
        self.client.send(request)
        return self.take()

    def answer(self, taken):
        queue, sender, datagram = taken
        self.socks[queue].sendto(datagram[:8] + b"END\r\n", sender)
        self.client.recv(2000)


GET, DELETE = frame(1, b"get key\r\n"), frame(2, b"delete key\r\n")


@pytest.fixture
def queues(site):
    return Queues(site, "memcached")


@pytest.mark.guest
def test_a_stalled_queue_keeps_the_clients_whose_writes_it_holds(site, queues):
    queues.answer(queues.send(GET))
    write = queues.send(DELETE)
    wait_until(lambda: site.list("backend")[write[0]]["health"] == "silent",
               "the queue to count as silent")
    later = [queues.send(request) for request in (GET, DELETE, GET, GET)]
    assert {taken[:2] for taken in later} == {write[:2]}

    # The last reply shows that all before it are done.
    queues.answer(later[-1])
    time.sleep(0.1)  # The client still counts as a writer for this long: see WRITER_NS.
    assert len({queues.send(GET)[0] for _ in queues.ports}) > 1


@pytest.mark.smoke
def test_a_write_waits_for_reads_in_other_queues(site, queues):
    site.serve().weir("service", "set", "kv", "--timeout", "1min")
    reads = [queues.send(GET) for _ in range(3)]
    assert len({queue for queue, *_ in reads}) == 3
    queues.client.send(DELETE)
    queues.client.send(GET)
    for read in reads:
        with pytest.raises(socket.timeout):
            queues.take(0.03)
        queues.answer(read)
    write, read = queues.take(), queues.take()
    assert (write[2][8:], read[2][8:]) == (DELETE[8:], GET[8:]) and write[:2] == read[:2]


def test_a_lost_read_holds_a_write_up_for_the_timeout_at_most(site, queues):
    site.serve().weir("service", "set", "kv", "--timeout", "200ms")
    assert queues.send(GET)[0] != queues.send(GET)[0]
    assert queues.send(DELETE)[2][8:] == DELETE[8:]


def test_a_writer_leaves_a_drained_queue_once_its_writes_are_done(site, queues):
    site.serve().weir("service", "set", "kv", "--timeout", "1min")
    write = queues.send(DELETE)
    site.weir("backend", "drain", "kv", site.endpoint(site.hosts[0].addr, queues.ports[write[0]]))
    queues.client.send(DELETE)
    with pytest.raises(socket.timeout):
        queues.take(0.05)
    queues.answer(write)
    assert queues.take()[0] != write[0]


def test_one_clients_write_binds_no_other(queues):
    queues.send(DELETE)
    queues.client = queues.host.connect(7000)
    assert len({queues.send(GET)[0] for _ in queues.ports}) > 1


def entry_of(addr, port):
    """As client_entry() in bpf/service/order.h."""
    for word in struct.unpack("=4I", socket.inet_pton(socket.AF_INET6, f"::ffff:{addr}")):
        port = (port + word) * 0x9e3779b97f4a7c15 % 2**64
        port ^= port >> 32
    return port % 65536


def test_a_reader_that_shares_a_writers_entry_does_not_keep_it_waiting(site, queues):
    site.serve().weir("service", "set", "kv", "--timeout", "1min")
    host, ports = queues.host, {}
    port = next(port for port in range(20000, 30000)
                if ports.setdefault(entry_of(host.addr, port), port) != port)
    queues.client, writer = host.udp(port), host.udp(ports[entry_of(host.addr, port)])
    for sock in (queues.client, writer):
        sock.connect((host.box_addr, 7000))
    reads = [queues.send(GET) for _ in range(3)]
    writer.send(DELETE)
    # The reader sends another before each answer, so it always has some pending.
    for _ in range(20):
        queues.client.send(GET)
        with contextlib.suppress(socket.timeout):
            while True:
                reads.append(queues.take(0.03 if reads else PATIENCE))
        if any(DELETE[8:] in read[2] for read in reads):
            return
        queues.answer(reads.pop(0))
    pytest.fail("the write is still waiting")


@pytest.mark.parametrize("kind", [7, 7000])
def test_raw_types_that_are_named_as_writes(site, kind):
    queues = Queues(site, "raw", "--type-at", "0:2", "--id-at", "2:2", "--writes", f"{kind},999")
    read, write = (struct.pack("!H", number) + b"idkey" for number in (kind + 1, kind))
    assert len({queues.send(request)[:2] for request in (write, read, read, write)}) == 1
    queues.client = queues.host.connect(7000)
    assert len({queues.send(read)[0] for _ in queues.ports}) > 1
