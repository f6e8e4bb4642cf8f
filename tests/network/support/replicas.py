"""A replicated memcached service, and a stretch of the path to a replica that a test can spoil."""

import contextlib
import ipaddress
import os
import select
import signal
import struct
import threading

from services import Client, add_service, binary, frame
from testbed import wait_until

PORT, SPOILED_PORT = 11211, 11311


class Cache(Client):
    """A client of memcached, or of the service."""

    def send(self, body):
        self.next_id = (self.next_id + 1) % 65536
        self.sock.send(frame(self.next_id, body))

    def talk(self, body):
        """All that a datagram is answered with, which may be nothing. A no-op marks the end."""
        if body[0] == 0x80:
            end = b"\x81\x0a" + bytes(22)
            return self.ask(body + binary(0x0a), end).removesuffix(end)
        return self.ask(body + b"mn\r\n", b"MN\r\n").removesuffix(b"MN\r\n")

    def get(self, key):
        reply = self.ask(b"get %b\r\n" % key, b"END\r\n")
        return None if reply == b"END\r\n" else reply.split(b"\r\n", 1)[1][:-len("\r\nEND\r\n")]

    def store(self, verb, key, value, token=b""):
        return self.ask(b"%b %b 0 0 %d %b\r\n%b\r\n" % (verb, key, len(value), token, value))

    def set(self, key, value):
        assert self.store(b"set", key, value) == b"STORED\r\n"

    def token(self, key):
        return self.ask(b"gets %b\r\n" % key, b"END\r\n").split()[4]

    def reads(self, key, count=50):
        """What many gets find, which the box spreads over the replicas."""
        return {self.get(key) for _ in range(count)}


class Server(Cache):
    """A memcached with no TCP, and a client on its own host that does not go through the box."""

    def __init__(self, host, *options, port=PORT):
        self.host, self.options = host, options
        self.port = self.own_port = port
        self.start()
        super().__init__(host, port, host.addr)

    def start(self):
        self.process = self.host.start("memcached", "-u", "nobody", "-t", 2, "-p", 0,
                                       "-U", self.own_port, "-l", self.host.addr, *self.options)
        self.host.wait_for_port(self.own_port)

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def backend(self):
        return self.host.bed.endpoint(ipaddress.ip_address(self.host.addr).compressed, self.port)


class Spoiler:
    """Stands before a server. requests and replies turn each datagram into a list of them."""

    def __init__(self, server):
        self.server, server.port = server, SPOILED_PORT
        self.near, self.far = server.host.udp(SPOILED_PORT), {}
        self.requests = self.replies = lambda datagram: [datagram]
        self.held = []
        self.ended = threading.Event()
        thread = threading.Thread(target=self.run)
        thread.start()
        server.host.bed.stack.callback(thread.join)
        server.host.bed.stack.callback(self.ended.set)

    def run(self):
        with contextlib.ExitStack() as sockets, self.server.host.entered():
            while not self.ended.is_set():
                for sock in select.select([self.near, *self.far.values()], [], [], 0.05)[0]:
                    self.pass_on(sock, sockets)

    def pass_on(self, sock, sockets):
        datagram, self.sender = sock.recvfrom(65536)
        if sock is not self.near:
            box = next(sender for sender, far in self.far.items() if far is sock)
            for copy in self.replies(datagram):
                self.near.sendto(copy, box)
            return
        if self.sender not in self.far:
            self.far[self.sender] = sockets.enter_context(type(sock)(sock.family, sock.type))
        for copy in self.requests(datagram):
            self.far[self.sender].sendto(copy, (self.server.host.addr, PORT))

    def hold(self, phrase, deliver):
        """Keeps the requests with that phrase for release(). deliver lets a copy through now."""
        def requests(datagram):
            if phrase in datagram:
                self.held.append((datagram, self.sender))
            return [datagram] if deliver or phrase not in datagram else []

        self.requests = requests

    def release(self):
        """Delivers what was kept, and waits for the server's replies to it."""
        due = {struct.unpack("!H", datagram[:2]) for datagram, _ in self.held}
        assert due

        def replies(datagram):
            due.discard(struct.unpack("!H", datagram[:2]))
            return [datagram]

        self.replies = replies
        for datagram, sender in self.held:
            self.far[sender].sendto(datagram, (self.server.host.addr, PORT))
        wait_until(lambda: not due, "the late requests")


class Replicated(Cache):
    """The service 'cache', and its client on the testbed's first host."""

    def __init__(self, bed, *servers):
        self.bed, self.servers, host = bed, [], bed.hosts[0]
        add_service(bed, "cache", "memcached", bed.endpoint(host.box_addr, PORT), None,
                    "--replicated")
        super().__init__(host, PORT)
        for server in servers:
            self.add(server)

    def add(self, server):
        self.servers += [server] * (server not in self.servers)
        self.bed.weir("backend", "add", "cache", server.backend)

    def roles(self):
        rows = {row["queue"]: row for row in self.bed.list("backend")}
        return [rows[server.backend]["replica"] for server in self.servers]

    def wait_for(self, *roles):
        wait_until(lambda: self.roles() == list(roles), f"the replicas to be {roles}")
        return self

    def wait_for_log(self, server, phrase):
        wait_until(lambda: any(server.backend in line and phrase in line
                               for line in self.bed.log().splitlines()), phrase)

    def held(self, key):
        return [server.get(key) for server in self.servers]
