"""Both jobs at once under random faults, with every result and reply checked.

A step makes the network faulty in one way, and meanwhile upsets one process. Each kind of fault
happens once or, with WEIR_SOAK=1, they go on for ten minutes. WEIR_SEED=N draws other ones.
"""

import collections
import contextlib
import errno
import itertools
import json
import os
import random
import re
import select
import signal
import statistics
import subprocess
import time
from pathlib import Path

from servers import start_memcached
from services import frame
from testbed import PATIENCE, TOOLS, WEIR, error, joined, wait_until
from traffic import repeating

SECONDS = 600 if os.environ.get("WEIR_SOAK") else 0
SEED = int(os.environ.get("WEIR_SEED", 1))
# Each rank's host. The steady job must never fail. The other's ranks are ended and restarted.
PLACES = {"steady": [0, 0, 1, 2], "restarted": [2, 1, 0]}
KEYS = 200
GROWTH_KIB = 1024


def value_of(key):
    return random.Random(key).randbytes(key * 5)


class CacheClient:
    """Sets and gets through the box. A request may be lost only while the network is faulty."""

    def __init__(self, client):
        self.sock, self.random = client.sock, random.Random(SEED)
        self.expected, self.counts = {}, collections.Counter()
        # How often a network fault has begun or ended. While this is odd, one is in force.
        self.changes = 0
        for key in range(KEYS):
            client.ask(self.request(key, True)[0])

    @staticmethod
    def request(key, sets):
        value = value_of(key)
        if sets:
            return b"set k%d 0 0 %d\r\n%s\r\n" % (key, len(value), value), b"STORED\r\n"
        return b"get k%d\r\n" % key, b"VALUE k%d 0 %d\r\n%s\r\nEND\r\n" % (key, len(value), value)

    def ask(self):
        number, changes, start = self.counts["requests"] % 65536, self.changes, time.monotonic()
        body, self.expected[number] = self.request(self.random.randrange(KEYS),
                                                   self.random.random() < 0.2)
        self.sock.send(frame(number, body))
        self.counts["requests"] += 1
        while self.receive() != number:
            if (changes % 2 or changes != self.changes) and time.monotonic() > start + 0.05:
                self.counts["given up during a fault"] += 1
                return
            assert time.monotonic() < start + PATIENCE, "a request was lost on a sound network"
        time.sleep(0.002)

    def receive(self):
        if not select.select([self.sock], [], [], 0.05)[0]:
            return None
        reply = self.sock.recv(65536)
        number = int.from_bytes(reply[:2], "big")
        assert reply[8:] == self.expected[number]
        self.counts["replies"] += 1
        return number


class Soak:
    def __init__(self, bed, builds):
        self.bed, self.random, self.builds = bed, random.Random(SEED), itertools.cycle(builds)
        self.server, client = bed.one_armed(5).attach().serve().hosts[3:]
        self.cache = CacheClient(start_memcached(bed, self.server, client))
        self.ranks, self.muted, self.counts = {}, None, collections.Counter()
        for job, places in PLACES.items():
            bed.add_job(len(places), name=job)
            self.start(job)

    def start(self, job):
        self.ranks[job] = joined(self.bed.placed(PLACES[job], self.random.getrandbits(32),
                                                 tool=TOOLS / "soak_tool", WEIR_JOB=job))

    def jobs(self):
        return {job["name"]: job for job in self.bed.ask("job", "list")["jobs"]}

    def pause(self):
        time.sleep(self.random.uniform(0.1, 2 if SECONDS else 0.3))

    def wait_for_progress(self):
        def progress():
            for worker in itertools.chain(*self.ranks.values()):
                assert worker.process.poll() is None, worker.process.communicate()
            return [self.cache.counts["replies"], *(job["calls"] for job in self.jobs().values())]

        before = progress()
        wait_until(lambda: all(new > old + 10 for new, old in zip(progress(), before)), "progress")

    @contextlib.contextmanager
    def filtered(self, devices, *rules):
        """Applies the rules to what the switch gets from those hosts."""
        self.cache.changes += 1
        self.bed.switch.nft("table netdev faults {\n" + "".join(
            f"chain {device} {{ type filter hook ingress device {device} priority 0; "
            f"{'; '.join(rules)}; }}\n" for device in devices) + "}")
        yield
        self.bed.switch.nft("delete table netdev faults")
        self.cache.changes += 1

    def sometimes(self, action):
        percent = self.random.randint(1, 20)
        return self.filtered([host.name for host in (self.bed.box, *self.bed.hosts)],
                             f"udp length > 0 numgen random mod 100 < {percent} {action}")

    # The network's faults. Each is a context, which lasts while an event happens.

    def no_fault(self):
        return contextlib.nullcontext()

    def loss(self):
        return self.sometimes("drop")

    def duplication(self):
        return self.filtered([host.name for host in self.bed.hosts],
                             "udp length > 0 numgen random mod 5 0 dup to box")

    def damage(self):
        """Changes a byte of allreduce packets. Requests are spared: their only check is UDP's
        checksum, which nft would correct to match."""
        bit, byte = 8 * self.random.randrange(12, 136), self.random.getrandbits(8)
        return self.filtered(["box", "host0", "host1", "host2"], *(
            f"udp {end} 9347 numgen random mod 10 0 @th,{bit},8 set {byte}"
            for end in ("sport", "dport")))

    @contextlib.contextmanager
    def one_way_partition(self):
        self.muted = self.random.choice([self.bed.box, *self.bed.hosts])
        with self.filtered([self.muted.name], "udp length > 0 drop"):
            yield
        self.muted = None

    # The events. Each may return a function that undoes it, once the network's fault has ended.

    def rank_stopped(self):
        process = self.random.choice(self.ranks[self.random.choice(list(PLACES))]).process
        process.send_signal(signal.SIGSTOP)
        self.pause()
        process.send_signal(signal.SIGCONT)

    def end_rank(self, end, code, phrase):
        def reopen():
            for worker in self.ranks["restarted"]:
                if worker is not ended or code == errno.ECANCELED:
                    error(worker.finish(1)[-1], *(told if worker is ended else heard))
            self.start("restarted")

        rank, ended = self.random.choice(list(enumerate(self.ranks["restarted"])))
        told = heard = code, f"rank {rank} {phrase}"
        # A rank that ends while its packets cannot reach the box is only found dead.
        if self.muted == self.bed.hosts[PLACES["restarted"][rank]]:
            heard = errno.ECONNRESET, f"rank {rank} died"
        end(ended)
        return reopen

    def rank_killed(self):
        return self.end_rank(lambda worker: worker.end("kill"), errno.ECONNRESET, "died")

    def rank_aborts(self):
        def abort(worker):
            worker.go()
            wait_until(lambda: worker.process.poll() is not None, "the abort")

        return self.end_rank(abort, errno.ECANCELED, "aborted")

    def controller_killed(self):
        self.bed.box.controller.kill()
        self.bed.box.controller.wait()
        return self.bed.serve

    def programs_replaced(self):
        self.bed.box.run(next(self.builds), "attach", *self.bed.ports)

    def queue_drained(self):
        queue = self.bed.endpoint(self.server.addr, self.random.randrange(11211, 11215))
        self.bed.weir("backend", "drain", "cache", queue)
        return lambda: self.bed.weir("backend", "add", "cache", queue)

    def step(self, fault, event):
        self.counts.update([fault.__name__, event.__name__])
        with fault():
            if fault != self.one_way_partition:
                self.wait_for_progress()
            self.pause()
            mend = event()
            self.pause()
        if mend:
            mend()
        self.wait_for_progress()
        self.bed.log()

    def usage(self):
        """KiB and open files of the processes that last, and KiB of the pinned maps."""
        processes = {f"rank {rank}": worker.process
                     for rank, worker in enumerate(self.ranks["steady"])}
        usage = {"maps": (sum(self.map_bytes(path) for path in self.bed.pin_dir.glob("maps/*"))
                          // 1024, 0)}
        for name, process in {**processes, "controller": self.bed.box.controller}.items():
            proc = Path(f"/proc/{process.pid}")
            usage[name] = (int(re.search(r"RssAnon:\s+(\d+)", (proc / "status").read_text())[1]),
                           len(os.listdir(proc / "fd")))
        return usage

    def map_bytes(self, path):
        return json.loads(subprocess.check_output(
            ["bpftool", "-j", "map", "show", "pinned", path], env=self.bed.env))["bytes_memlock"]


def expect_flat(earlier, later):
    for name in earlier[0]:
        (kib, files), (later_kib, later_files) = (
            [statistics.median_low(column) for column in zip(*(usage[name] for usage in samples))]
            for samples in (earlier, later))
        print(f"{name}: {kib} KiB, then {later_kib}; {files} open files, then {later_files}")
        assert later_kib <= kib + GROWTH_KIB and later_files <= files, name


def test_soak(bed, other_weir):
    print(f"WEIR_SEED={SEED}")
    soak = Soak(bed, [other_weir, WEIR])
    faults = [soak.loss, soak.damage, soak.duplication, soak.one_way_partition, soak.no_fault]
    events = [soak.rank_stopped, soak.rank_killed, soak.rank_aborts, soak.programs_replaced,
              soak.queue_drained, soak.controller_killed]
    thirds, start = [[], [], []], time.monotonic()
    with repeating(soak.cache.ask):
        for fault, event in zip(itertools.cycle(faults), events):
            soak.step(fault, event)
        while (elapsed := time.monotonic() - start) < SECONDS:
            third = int(3 * elapsed / SECONDS)
            # The controller must last through the two thirds whose memory is compared.
            fault = soak.random.choice(faults)
            event = soak.random.choice(events[:-1] if third else events)
            soak.step(fault, event)
            thirds[third].append(soak.usage())

    for job, workers in soak.ranks.items():
        totals = [worker.finish()[-1].split()[1:] for worker in workers]
        print(f"{job}, in its last run: {totals[0][0]} calls,",
              f"{sum(int(values) for _, values in totals)} values checked")
    wait_until(lambda: not any(job["members"] for job in soak.jobs().values()), "the runs to end")
    print(dict(soak.counts), dict(soak.cache.counts), bed.ask("status")["packets"], bed.drops(),
          sep="\n")
    assert {"bad_check", "duplicate"} <= set(bed.drops()) and "internal" not in bed.drops()
    if SECONDS:
        expect_flat(*thirds[1:])
