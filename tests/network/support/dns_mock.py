"""DNS messages, a resolver whose answers the test decides, and a client that counts them."""

import collections
import heapq
import re
import select
import socket
import struct
import threading
import time

from services import is_probe
from testbed import ROOT

A, TXT, CAA = 1, 16, 257
NOERROR, SERVFAIL, REFUSED = 0, 2, 5
WANTS_RECURSION = b"\1\0"
PROXY_LOCAL = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"


def query(name, kind, query_id=7):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", query_id, 0, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def response(request):
    return request[:2] + b"\x84" + request[3:]


def header(response):
    """Its id, its flags and how many answers it has."""
    return struct.unpack("!HH2xH", response[:8])


def ask(client, *question):
    sock = client.connect(53)
    sock.send(query(*question))
    return sock.recv(65536)


def tcp_rules(service, server, trusted):
    """The manual's nftables rules, which pass DNS over TCP on to a server."""
    rules = re.search(r"```nft\n(.*?)```", (ROOT / "docs/services/dns.md").read_text(), re.S)[1]
    return (rules.replace("192.0.2.53", service).replace("10.0.0.5", server)
            .replace("10.0.0.0/24", trusted))


class Resolver:
    """Works on many queries at once. answer(label) gives a delay and an rcode, or None for none."""

    def __init__(self, host, port, answer, probe_answer=(0, REFUSED)):
        self.sock, self.name = host.udp(port), host.bed.endpoint(host.addr, port)
        self.answer, self.probe_answer = answer, probe_answer
        self.queries, self.probes, self.prefixes = 0, 0, set()
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()
        host.bed.stack.callback(self.close)

    def close(self):
        self.stopping.set()
        self.thread.join()
        self.sock.close()

    def decide(self, message):
        if is_probe(message):
            self.probes += 1
            return self.probe_answer
        self.queries += 1
        return self.answer(message[13:13 + message[12]].decode())

    def run(self):
        due = []
        while not self.stopping.is_set():
            wait = min(max(due[0][0] - time.monotonic(), 0), 0.02) if due else 0.02
            if select.select([self.sock], [], [], wait)[0]:
                datagram, sender = self.sock.recvfrom(2000)
                message = datagram.removeprefix(PROXY_LOCAL)
                self.prefixes.add(datagram[:-len(message)])
                if answer := self.decide(message):
                    flags = struct.pack("!H", 0x8080 | answer[1])
                    heapq.heappush(due, (time.monotonic() + answer[0],
                                         message[:2] + flags + message[4:], sender))
            while due and due[0][0] <= time.monotonic():
                self.sock.sendto(*heapq.heappop(due)[1:])


def healthy(label):
    """Some names fail, are slow or get no answer on any resolver."""
    return {"bad": (0, SERVFAIL), "slow": (3, NOERROR), "far": (0.05, NOERROR),
            "lost": None}.get(label, (0, NOERROR))


class Asker:
    def __init__(self, host, flows=16):
        self.socks = [host.connect(53) for _ in range(flows)]
        self.sent = 0

    def send(self, label):
        self.sent += 1
        sock = self.socks[self.sent % len(self.socks)]
        message = query(f"{label}.test", A, self.sent % 65536)
        sock.send(message[:2] + WANTS_RECURSION + message[4:])
        return sock

    def ask(self, label="www", timeout=10):
        """The answer's rcode, or None if none comes."""
        sock = self.send(label)
        sock.settimeout(timeout)
        try:
            while (reply := sock.recv(2000))[:2] != struct.pack("!H", self.sent % 65536):
                pass
        except socket.timeout:
            return None
        return reply[3] & 15

    def tally(self, count, label="www", **patience):
        return collections.Counter(self.ask(label, **patience) for _ in range(count))
