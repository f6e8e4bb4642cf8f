"""Work for a box: both jobs once, or requests that go on while a test changes it."""

import concurrent.futures
import contextlib
import select
import struct
import threading
import time

from services import Raw, frame
from testbed import go_on, joined, wait_until
from workers import ROUTINE_DROPS

BOTH_JOBS_STEPS = ["f32:sum:3", "f32:avg:70000:2", "i32:sum:50000"]


def both_jobs(bed, server=None, client=None, payload=None):
    """Runs an allreduce and some requests, all by the fast path and with no stray drop.

    If the service takes the interfaces from TC to XDP, the allreduce runs there too.
    """
    # Two members are on one host, so that the box must tell their copies apart.
    size = len(bed.hosts) + 1
    workers = joined(bed.serve().add_job(size).workers(size, "read", *BOTH_JOBS_STEPS, WEIR_SHM=0))
    assert payload in (None, bed.box.job()["payload"])
    hashes = go_on(workers)
    packets = bed.ask("status")["packets"]
    assert packets["retries"] < packets["results"] / 2
    was_at_tc = "tc" in bed.modes()
    raw = Raw(bed, server or bed.hosts[0], client or bed.hosts[-1])
    if was_at_tc:
        assert bed.allreduce(size, *BOTH_JOBS_STEPS, WEIR_SHM=0)[1:] == hashes[1:]
    assert {raw.echo(body=bytes([size]) * size) for size in range(1, 20)} == {0, 1}
    assert set(drops := bed.drops()) <= ROUTINE_DROPS, drops
    return raw


@contextlib.contextmanager
def repeating(*actions):
    """Runs each over and over while the block does, and passes on any failure."""
    stopping = threading.Event()

    def repeat(action):
        action()
        while not stopping.is_set():
            action()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            stopping.set()
    for future in futures:
        future.result()


class Traffic:
    """Numbered requests from several flows, at a steady pace, whether or not replies come."""

    FLOWS = 16
    # Fewer than a server's socket holds, so that a stalled machine loses none.
    WINDOW = 100

    def __init__(self, host, port, addr, request, number_of):
        self.socks = [host.connect(port, addr) for _ in range(self.FLOWS)]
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
