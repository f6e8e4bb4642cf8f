"""Services whose clients and queues are sockets of the test, and the messages that they pass."""

import contextlib
import os
import select
import socket
import struct
import time

import pytest

from testbed import PATIENCE

CPUS = sorted(os.sched_getaffinity(0))[:2]
ON_CPUS = f"@{CPUS[0]}-{CPUS[-1]}"
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
needs_adjacent_cpus = pytest.mark.skipif(CPUS[-1] != CPUS[0] + 1, reason="needs two adjacent CPUs")

SO_DETACH_REUSEPORT_BPF = 68
POLICIES = ["auto", "hash", "jsq2", "pallas"]
# A request that gets through at all does so well within this many seconds.
SILENCE = 0.3
RAW_FIELDS = "--type-at", "0:1", "--id-at", "1:4"
# The weir protocol's header: magic, type, flags, part, id, time taken, parts and two tiers.
RPC_HEADER = struct.Struct("!BBBBIIBBBx")
REPLY, BOUNCE, BOUNCED, CLONE, DECLINED = 1, 2, 4, 8, 16
DNS_PROBE = struct.pack("!5HBHH", 0, 1, 0, 0, 0, 0, 2, 1)


def frame(request_id, body):
    return struct.pack("!HHHH", request_id, 0, 1, 0) + body


def binary(opcode, key=b"", extras=b"", value=b""):
    return struct.pack("!BBHBBHIIQ", 0x80, opcode, len(key), len(extras), 0, 0,
                       len(extras + key + value), 0, 0) + extras + key + value


def rpc_request(kind, number, body=b"", part=0, parts=1):
    return RPC_HEADER.pack(0xe1, kind, 0, part, number, 0, parts, 0, 0) + body


def is_probe(datagram):
    """Whether the box sent it to see if a queue is alive. A raw service's probe is empty."""
    return (datagram in (b"", datagram[:2] + DNS_PROBE, datagram[:2] + frame(0, b"version\r\n")[2:])
            or (len(datagram) == 16 and datagram[:3] == b"\xe1\x00\x30"))


def ports_of(bed, host, ports):
    return f"{bed.endpoint(host.addr, ports[0])}-{ports[-1]}"


def add_service(box, name, protocol, listen, backend, *options):
    """Returns the notes of 'service add'. The backend may be None."""
    done = box.weir("service", "add", name, "--protocol", protocol, "--listen", listen, *options)
    if backend:
        box.weir("backend", "add", name, backend)
    return done.stderr


def types(bed):
    return {row["type"]: row for row in bed.list("type")}


def discard_input(socks):
    for sock in socks:
        while select.select([sock], [], [], 0)[0]:
            with contextlib.suppress(OSError):
                sock.recv(65536)


class Client:
    """Its socket is connected, so it hears only from the service's own address."""

    def __init__(self, host, port, addr=None):
        self.sock = host.connect(port, addr)
        self.next_id = 0

    def ask(self, body, end=b"\r\n", request_id=None):
        """Sends a memcached request, and joins the reply's datagrams until one has that end."""
        self.next_id = request_id if request_id is not None else (self.next_id + 1) % 65536
        self.sock.send(frame(self.next_id, body))
        return self.reply(end)

    def reply(self, end):
        self.datagrams, body = 0, b""
        while not self.datagrams or not body.endswith(end):
            datagram = self.sock.recv(65536)
            assert struct.unpack("!H", datagram[:2]) == (self.next_id,)
            body += datagram[8:]
            self.datagrams += 1
        return body


class Raw:
    """The service 'raw', with a byte of type and four of id, and queues that the test answers."""

    PORT = 5000

    def __init__(self, bed, server, client, queues=2, add_backend=True, name="raw",
                 protocol=("raw", *RAW_FIELDS)):
        self.bed = bed
        self.ports = range(6000, 6000 + queues)
        self.queues = [server.udp(port) for port in self.ports]
        self.backend = ports_of(bed, server, self.ports)
        add_service(bed, name, protocol[0], bed.endpoint(client.box_addr, self.PORT),
                    add_backend and self.backend, *protocol[1:])
        self.sock = client.connect(self.PORT)
        self.sent = 0

    def send(self, kind=0, body=b"hello"):
        self.sent += 1
        request = struct.pack("!BI", kind, self.sent) + body
        self.sock.send(request)
        return request

    def take(self, timeout=PATIENCE):
        """The next request to reach a queue: its index, the datagram and its sender."""
        deadline = time.monotonic() + timeout
        while ready := select.select(self.queues, [], [], max(deadline - time.monotonic(), 0))[0]:
            datagram, sender = ready[0].recvfrom(65536)
            if not is_probe(datagram):
                return self.queues.index(ready[0]), datagram, sender
        raise socket.timeout("no request arrived")

    def reply(self, taken):
        """Sends a request that was taken back as its own reply. Returns its queue's index."""
        index, datagram, sender = taken
        self.queues[index].sendto(datagram, sender)
        return index

    def is_idle(self):
        """Whether no request waits at any queue."""
        try:
            return not self.take(0)
        except socket.timeout:
            return True

    def echo(self, kind=0, body=b"hello", timeout=PATIENCE):
        """One whole exchange. Returns the index of the queue that served it."""
        request = self.send(kind, body)
        index = self.reply(self.take(timeout))
        self.sock.settimeout(timeout)
        assert self.sock.recv(65536) == request
        return index

    def works(self):
        """Tries an exchange while the network may be changing, and clears up after it."""
        discard_input([self.sock, *self.queues])
        try:
            return self.echo(timeout=0.3) >= 0
        except (OSError, AssertionError):
            return False


class Local(Raw):
    """The service 'raw' with two queues on the box, where type N belongs to queue N."""

    def __init__(self, bed, shared, wildcard=False, **options):
        self.client = bed.hosts[0]
        super().__init__(bed, bed.box, self.client, add_backend=False, **options)
        self.at = "" if wildcard else self.client.box_addr
        self.names = [bed.endpoint(self.client.box_addr, port) + f"@{cpu}"
                      for port, cpu in zip([self.PORT] * 2 if shared else self.ports, CPUS)]
        self.backend = self.names[0].split("@")[0] + ("" if shared else "-6001") + ON_CPUS
        if shared:
            self.listen()

    def listen(self, count=2):
        for sock in self.queues:
            sock.close()
        self.queues = self.bed.box.reuseport(self.at, self.PORT, count)

    def add(self):
        self.bed.weir("backend", "add", "raw", self.backend)
        for kind, name in enumerate(self.names):
            self.bed.weir("group", "add", "raw", f"g{kind}", "--types", kind, "--queues", name)
        return self

    def steers(self):
        return [self.echo(kind) for kind in (0, 1, 1, 0)] == [0, 1, 1, 0]


def is_unsteered(raw):
    """Whether the server's sockets had no program to choose among them. This takes any off."""
    try:
        return raw.queues[0].setsockopt(socket.SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0)
    except FileNotFoundError:
        return True


class Rpc(Raw):
    """The service 'rpc', which speaks the weir protocol, and queues that the test answers."""

    def __init__(self, bed, *words, queues=2):
        super().__init__(bed, *bed.hosts, queues, name="rpc", protocol=("weir", *words))

    def request(self, kind, number, body=b"", part=0, parts=1):
        self.sock.send(rpc_request(kind, number, body, part, parts))

    def respond(self, taken, flags=REPLY, body=b"", took_ns=1):
        index, datagram, sender = taken
        self.queues[index].sendto(datagram[:2] + bytes([flags]) + datagram[3:8]
                                  + struct.pack("!I", took_ns) + datagram[12:16] + body, sender)

    def answer(self):
        datagram = self.sock.recv(2000)
        return RPC_HEADER.unpack(datagram[:16])[4], datagram[16:]


def occupy_and_clone(rpc, kind):
    """Under hash both requests go to one queue, so the second has to wait."""
    rpc.request(9, 1)
    rpc.take()
    rpc.request(kind, 2, b"read")


class Echo:
    """A service with one queue, which answers at once what the test does not hold back."""

    BURST = 50

    def __init__(self, bed, protocol, *options):
        self.server, self.host = bed.hosts
        self.queue = self.server.udp(6000)
        add_service(bed, "echo", protocol, bed.endpoint(self.host.box_addr, 7000),
                    bed.endpoint(self.server.addr, 6000), *options)
        self.quick = self.client()

    def client(self):
        return self.host.connect(7000)

    def hold(self, client, request):
        client.send(request)
        return self.queue.recvfrom(2000)

    def pass_by(self, request, reply_to, count, meanwhile=lambda taken: None):
        for _ in range(count // self.BURST):
            for _ in range(self.BURST):
                self.quick.send(request)
            taken = [self.queue.recvfrom(2000) for _ in range(self.BURST)]
            meanwhile(taken)
            for datagram, sender in taken:
                self.queue.sendto(reply_to(datagram), sender)
            for _ in range(self.BURST):
                assert self.quick.recv(2000) == reply_to(request)
