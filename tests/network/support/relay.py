"""A stretch of a worker's path that a test can watch and spoil."""

import contextlib
import select
import socket
import struct
import threading

IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
OPEN, DATA, RESULT, JOIN, ANSWER = 1, 2, 64, 128, 129


def kind(packet):
    return packet[3]


def join_packet(job=b"job", version=2, cookie=b""):
    """Of rank 0 of 1, and unsigned."""
    return struct.pack("<2sBB4x8s64s16s8xII64x3Q56x", b"WR", version, JOIN, bytes(7) + b"\1", job,
                       cookie, 0, 1, 1, 0, 1)


class Relay:
    """Workers that are given env reach the box from one port, whatever theirs is.

    tamper turns each packet, of either direction, into a list of them.
    """

    def __init__(self, host, tamper=lambda packet: [packet]):
        self.near, self.far = host.udp(), host.connect(9347)
        self.far.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self.env = {"WEIR_ADDR": f"127.0.0.1:{self.near.getsockname()[1]}"}
        self.tamper, self.sent, self.received = tamper, [], []
        self.ended = threading.Event()
        thread = threading.Thread(target=self.run)
        thread.start()
        host.bed.stack.callback(thread.join)
        host.bed.stack.callback(self.ended.set)

    def run(self):
        worker = None
        while not self.ended.is_set():
            for sock in select.select([self.near, self.far], [], [], 0.05)[0]:
                with contextlib.suppress(OSError):  # too large a probe, or a closed port
                    packet, sender = sock.recvfrom(4096)
                    if sock is self.near:
                        worker = sender
                        self.sent.append(packet)
                        for copy in self.tamper(packet):
                            self.far.send(copy)
                    else:
                        self.received.append(packet)
                        for copy in self.tamper(packet):
                            self.near.sendto(copy, worker)

    def replay(self, packets):
        for packet in packets:
            with contextlib.suppress(OSError):
                self.far.send(packet)
