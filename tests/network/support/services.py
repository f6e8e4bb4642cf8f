"""Servers and clients for the sharding tests."""

import concurrent.futures
import select
import socket
import struct
import threading
import time

from testbed import PATIENCE, wait_until

MEMCACHED_PORTS = range(11211, 11215)
DNS_PROBE = struct.pack("!5HBHH", 0, 1, 0, 0, 0, 0, 2, 1)


def frame(request_id, body):
    return struct.pack("!HHHH", request_id, 0, 1, 0) + body


def binary(opcode, key=b"", extras=b"", value=b""):
    return struct.pack("!BBHBBHIIQ", 0x80, opcode, len(key), len(extras), 0, 0,
                       len(extras + key + value), 0, 0) + extras + key + value


def rpc_request(kind, number, body=b""):
    return struct.pack("!4BII4B", 0xe1, kind, 0, 0, number, 0, 1, 0, 0, 0) + body


def is_probe(datagram):
    """Whether the box sent it to see if a queue is alive. A raw service's probe is empty."""
    return (datagram in (b"", datagram[:2] + DNS_PROBE, datagram[:2] + frame(0, b"version\r\n")[2:])
            or (len(datagram) == 16 and datagram[:3] == b"\xe1\x00\x30"))


def ports_of(bed, host, ports):
    return f"{bed.endpoint(host.addr, ports[0])}-{ports[-1]}"


class Client:
    """Its socket is connected, so it hears only from the service's own address."""

    def __init__(self, host, port, addr=None):
        self.sock = host.udp()
        self.sock.connect((addr or host.box_addr, port))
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


def run_memcached(bed, server, addr, ports=MEMCACHED_PORTS):
    listen = ",".join(bed.endpoint(addr, port) for port in ports)
    server.start("memcached", "-u", "nobody", "-t", len(ports), "-U", ports[0], "-l", listen)
    wait_until(lambda: f":{ports[-1]} " in server.run("ss", "-Hlun").stdout, "memcached")


def start_memcached(bed, server, client, ports=MEMCACHED_PORTS):
    """An unmodified memcached, a thread for each port, behind the service 'cache'."""
    run_memcached(bed, server, server.addr, ports)
    bed.weir("service", "add", "cache", "--listen", bed.endpoint(client.box_addr, 11211),
             "--protocol", "memcached")
    bed.weir("backend", "add", "cache", ports_of(bed, server, ports))
    return Client(client, 11211)


class Raw:
    """The service 'raw', with a byte of type and four of id, and queues that the test answers."""

    PORT = 5000

    def __init__(self, bed, server, client, queues=2, add_backend=True):
        self.bed = bed
        self.ports = range(6000, 6000 + queues)
        self.queues = [server.udp(port) for port in self.ports]
        bed.weir("service", "add", "raw", "--listen", bed.endpoint(client.box_addr, self.PORT),
                 "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:4")
        self.backend = ports_of(bed, server, self.ports)
        if add_backend:
            bed.weir("backend", "add", "raw", self.backend)
        self.sock = Client(client, self.PORT).sock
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

    def is_idle(self):
        """Whether no request waits at any queue."""
        try:
            return not self.take(0)
        except socket.timeout:
            return True

    def echo(self, kind=0, body=b"hello", timeout=PATIENCE):
        """One whole exchange. Returns the index of the queue that served it."""
        request = self.send(kind, body)
        index, datagram, sender = self.take(timeout)
        self.queues[index].sendto(datagram, sender)
        self.sock.settimeout(timeout)
        assert self.sock.recv(65536) == request
        return index

    def works(self):
        """Tries an exchange while the network may be changing, and clears up after it."""
        for sock in [self.sock, *self.queues]:
            while select.select([sock], [], [], 0)[0]:
                try:
                    sock.recv(65536)
                except OSError:
                    pass
        try:
            return self.echo(timeout=0.3) >= 0
        except (OSError, AssertionError):
            return False


class Traffic:
    """Numbered requests from several flows, at a steady pace, whether or not replies come."""

    FLOWS = 16
    # Fewer than a server's socket holds, so that a stalled machine loses none.
    WINDOW = 100

    def __init__(self, host, port, addr, request, number_of):
        self.socks = [Client(host, port, addr).sock for _ in range(self.FLOWS)]
        self.request, self.number_of = request, number_of
        self.sent, self.waiting, self.forgiven = 0, set(), 0
        self.stopping = threading.Event()

    def __enter__(self):
        self.pool = concurrent.futures.ThreadPoolExecutor(1)
        self.running = self.pool.submit(self.run)
        return self.flow()

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.flow()
        finally:
            self.stopping.set()
            self.pool.shutdown()
        self.running.result()
        if not failure:
            wait_until(lambda: self.receive() or not self.due(), "the last replies")

    def due(self):
        return [number for number in self.waiting.copy() if number >= self.forgiven]

    def receive(self):
        for sock in select.select(self.socks, [], [], 0.002)[0]:
            number = self.number_of(sock.recv(2000))
            assert sock is self.socks[number % self.FLOWS], "a reply for another client"
            assert number in self.waiting, "a second reply"
            self.waiting.remove(number)

    def run(self):
        send_at = 0
        while not self.stopping.is_set() and self.sent < 1 << 16:
            if time.monotonic() >= send_at and len(self.due()) < self.WINDOW:
                self.waiting.add(self.sent)
                self.socks[self.sent % self.FLOWS].send(self.request(self.sent))
                self.sent, send_at = self.sent + 1, time.monotonic() + 0.001
            self.receive()

    def flow(self, count=50):
        """Waits until that many more requests, and all before them, have been answered."""
        goal = self.sent + count
        wait_until(lambda: self.running.done() or
                   (self.sent >= goal and min(self.due(), default=goal) >= goal), "replies")
        assert not self.running.done(), self.running.result()
        return self

    def forgive(self):
        """What has been sent so far may be lost."""
        self.forgiven = self.sent + 1


def cache_traffic(host, addr):
    def number_of(reply):
        assert reply[8:] == b"END\r\n"
        return struct.unpack("!H", reply[:2])[0]

    return Traffic(host, 11211, addr, lambda number: frame(number, b"get k\r\n"), number_of)
