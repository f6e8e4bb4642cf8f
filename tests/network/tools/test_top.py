"""weir top: its figures, and its manners in a pipe and on a terminal."""

import fcntl
import json
import os
import re
import select
import signal
import struct
import termios
import time
from pathlib import Path

import pytest

from boxes import locked
from services import Raw, add_service, ports_of
from testbed import PATIENCE, STRAGGLERS_TOOL, WEIR, go_all, joined, read_line, together, wait_until

FAST = "--interval", "100ms"
ENTER, LEAVE = "\x1b[?1049h", "\x1b[?1049l"


@pytest.fixture
def site(sites):
    return sites.one_armed(3).serve()


class Top:
    def __init__(self, bed):
        self.process = bed.box.start(WEIR, "top", "--json", *FAST)
        self.lines = iter(self.process.stdout)
        self.next()

    def next(self):
        return json.loads(next(self.lines))

    def until(self, condition):
        """The frames up to the first that meets it."""
        frames, deadline = [self.next()], time.monotonic() + PATIENCE
        while not condition(frames[-1]):
            assert time.monotonic() < deadline, frames[-1]
            frames.append(self.next())
        return frames

    def catch_up(self, bed):
        """The frames that hold all that has happened so far. A job marks the spot."""
        def marked(frame):
            return any(job["name"] == "mark" for job in frame["jobs"])

        bed.add_job(1, name="mark")
        frames = self.until(marked) + [self.next()]
        bed.weir("job", "del", "mark")
        return frames + self.until(lambda frame: not marked(frame))


def rows(frames, table, **wanted):
    return [row for frame in frames for row in frame[table] if wanted.items() <= row.items()]


def total(frames, rate):
    """What a rate adds up to."""
    return sum(rate(frame) * frame["interval_ms"] / 1000 for frame in frames)


def count(frames, table, key, **wanted):
    return total(frames, lambda frame: sum(row[key] for row in rows([frame], table, **wanted)))


def about(number):
    return pytest.approx(number, rel=0.06)


@pytest.fixture
def raw(site):
    return Raw(site, *site.hosts[:2])


@pytest.mark.smoke
def test_rates_add_up_to_what_was_done(site, raw):
    ranks = joined(site.add_job(2).workers(2, "-"))
    raw.echo(1)
    together(ranks, "i32:sum:9")
    before, top = site.box.job(), Top(site)
    for number in range(30):
        raw.echo(1 + number % 3 // 2)
    for _ in range(5):
        raw.sock.send(b"x")
        together(ranks, "i32:sum:100000")
    frames, after = top.catch_up(site), site.box.job()
    assert count(frames, "jobs", "calls_per_s") == about(5)
    assert count(frames, "jobs", "mbit_per_s") == about((after["bytes"] - before["bytes"]) * 8e-6)
    assert [count(frames, "types", "requests_per_s", type=kind) for kind in "12"] == \
        [about(20), about(10)]
    assert count(frames, "queues", "requests_per_s") == about(30)
    assert count(frames, "services", "requests_per_s") == about(30)
    assert total(frames, lambda frame: frame["drops_per_s"]["short_request"]) == about(5)
    assert frames[-1]["slots_held"] >= frames[-1]["jobs"][0]["held"] > 0
    assert {row["group"] for row in frames[0]["types"]} == {"default"}


def test_latency_is_that_of_the_interval(site, raw):
    raw.send()
    index, datagram, sender = raw.take()
    time.sleep(0.3)
    raw.queues[index].sendto(datagram, sender)
    raw.sock.recv(99)
    top, start = Top(site), time.monotonic()
    raw.echo()
    took = time.monotonic() - start
    p99, = [row["p99_us"] for row in rows(top.catch_up(site), "types") if row["p99_us"]]
    # A bin is a quarter wide.
    assert p99 <= 1.25 * took * 1e6 and site.list("type")[0]["p99_us"] > 250000


def test_a_queues_depth_is_forgotten_with_its_requests(site, raw):
    def depth(frame):
        return sum(row["depth"] for row in frame["queues"])

    top = Top(site)
    top.until(lambda frame: depth(frame) >= 3 or not raw.send())
    top.until(lambda frame: not depth(frame))


@pytest.mark.guest_wide
def test_who_is_waited_for(site):
    ranks, top = joined(site.add_job(3).workers(3, "-")), Top(site)
    assert not top.next()["jobs"][0]["waiting_for"]
    for rank, others in (1, [0, 2]), (0, [2]):
        ranks[rank].go("i32:sum:9")
        top.until(lambda frame: frame["jobs"][0]["waiting_for"] == others)
    assert re.search(r"\n  job +running +3 +\d+ +2 ", site.weir("top", "--count", 1, *FAST).stdout)
    ranks[2].go("i32:sum:9")
    top.until(lambda frame: not frame["jobs"][0]["waiting_for"])


def test_a_rank_that_stops_in_mid_call_is_waited_for(site):
    ranks = joined(site.add_job(3).workers(3, "-"))
    # Only its openings get through.
    site.hosts[1].drop("udp dport 9347 @th,272,16 != 0", "output")
    go_all(ranks, "i32:sum:100000")
    wait_until(lambda: (job := site.box.job())["calls"] and job["waiting_for"] == [1], "rank 1")


def test_a_host_stands_for_its_ranks(site):
    ranks = joined(site.add_job(3).placed([0, 1, 1], "-"))
    ranks[0].go("i32:sum:9")
    wait_until(lambda: site.box.job()["waiting_for"] == [1, 2], "the other host")


def test_who_a_quorum_went_without(site):
    ranks = site.add_job(3, "--quorum", 2, "--deadline", "1ms").workers(3, tool=STRAGGLERS_TOOL)
    assert all(rank.next().startswith("ok") for rank in ranks)
    top = Top(site)
    together([ranks[0], ranks[2]], "quorum:1:0:1000")
    frames = top.catch_up(site)
    assert [list(job["late_per_s"]) for job in rows(frames, "jobs") if job["late_per_s"]] == [["1"]]
    assert not frames[-1]["jobs"][0]["late_per_s"]


def test_what_is_made_anew_starts_from_zero(site, raw):
    site.add_job(1).allreduce(1, "i32:sum:9:0:200")
    for _ in range(200):
        raw.echo()
    top = Top(site)
    top.process.send_signal(signal.SIGSTOP)
    site.weir("job", "del", "job")
    site.add_job(1).allreduce(1, "i32:sum:9")
    site.weir("service", "del", "raw")
    for queue in raw.queues:
        queue.close()
    Raw(site, *site.hosts[:2]).echo()
    top.process.send_signal(signal.SIGCONT)
    frames = top.catch_up(site)
    assert count(frames, "jobs", "calls_per_s") == about(1)
    for table in "services", "types", "queues":
        assert count(frames, table, "requests_per_s") == about(1)


def test_counts_that_change_hands_are_no_traffic(bed):
    server, client = bed.one_armed(2).attach().hosts
    queue, sock = server.udp(6000), client.connect(5000)
    add_service(bed, "wide", "raw", f"{bed.box.addr}:5000", ports_of(bed, server, [6000]),
                "--type-at", "0:2", "--id-at", "2:4")
    bed.weir("group", "add", "wide", "g", "--types", 1000, "--queues", "none")
    for kind in [1000] * 9 + [2000]:
        sock.send(struct.pack("!HI", kind, 0))
        queue.recv(99)
    top = Top(bed)
    bed.weir("group", "del", "wide", "g")
    frames = top.catch_up(bed)
    assert [(row["type"], row["requests"]) for row in bed.list("type")] == [("other", 10)]
    bed.weir("group", "add", "wide", "g", "--types", 3000, "--queues", "none")
    assert not count(frames + top.catch_up(bed), "types", "requests_per_s")

    bed.weir("detach", "--all")
    assert "error" in top.until(lambda frame: "jobs" not in frame)[-1]
    assert top.process.wait(PATIENCE) == 1


def test_it_keeps_nothing_open_between_frames(site):
    top = Top(site)
    top.next()
    wait_until(lambda: sorted(os.listdir(f"/proc/{top.process.pid}/fd")) == ["0", "1", "2"],
               "only its standard streams to be open")


def test_a_pipe_gets_plain_frames(site, raw):
    raw.echo()
    out = site.add_job(1).weir("top", "--count", 2, *FAST).stdout
    assert "\x1b" not in out and len(frames := out.split("\n\n")) == 3 and not frames[2]
    assert re.findall(r"(?m)^([a-z /]+):", frames[1]) == \
        ["packets/s", "drops/s", "refused joins/s", "jobs", "services", "types", "queues"]


def test_it_needs_no_lock_and_holds_none_when_its_reader_is_stuck(site):
    with locked(site.add_job(2).pin_dir):
        top = site.box.start(WEIR, "top", "--json", *FAST)
        fcntl.fcntl(top.stdout, fcntl.F_SETPIPE_SZ, 4096)
        read_line(top)
    wait_until(lambda: Path(f"/proc/{top.pid}/syscall").read_text().split()[1:2] == ["0x1"],
               "a write that blocks")
    site.allreduce(2, "i32:sum:9")
    top.stdout.close()
    assert top.wait(PATIENCE) == -signal.SIGPIPE


@pytest.mark.parametrize("words", ["--interval 1", "--interval 10ms", "--interval 2h",
                                   "--count 0", "job"])
def test_bad_usage(site, words):
    assert words.split()[-1] in site.refusal("top", *words.split(), status=2)


class Terminal:
    """Runs top under job control. dash, unlike bash, never mends the terminal's mode itself."""

    def __init__(self, bed, *words, lines=24, columns=80):
        self.master, self.slave = os.openpty()
        for fd in self.master, self.slave:
            bed.stack.callback(os.close, fd)
        self.resize(lines, columns)
        self.usual, self.seen = self.mode(), ""
        script = 'set -m; trap : INT; "$@"; while echo "status $?"; read x; do fg; done'
        shell = bed.box.popen("env", "--default-signal", "setsid", "--ctty", "dash", "-c", script,
                              "-", WEIR, "top", *words, env={"TERM": "xterm"},
                              stdin=self.slave, stdout=self.slave, stderr=self.slave)
        bed.stack.enter_context(shell)
        bed.stack.callback(shell.kill)

    def resize(self, lines, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def mode(self):
        return termios.tcgetattr(self.slave)

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.seen, re.S)):
            assert time.monotonic() < deadline, self.seen[-2000:]
            if select.select([self.master], [], [], 1)[0]:
                self.seen += os.read(self.master, 65536).decode()
        self.seen = self.seen[found.end():]
        return found

    def page(self):
        text = self.expect(r"\x1b\[H(.*?)(?=\x1b\[H)")[1]
        return text.replace("\x1b[2K", "").split("\r\n")

    def leaves(self, status):
        self.expect(re.escape("\x1b[?25h" + LEAVE) + rf".*status {status}\r")
        assert self.mode() == self.usual


@pytest.mark.parametrize("way, status", [
    (b"q", 0), (b"\x03", 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129),
], ids=["q", "ctrl-c", "term", "hup"])
def test_the_terminal_is_put_back(site, way, status):
    terminal = Terminal(site, "--interval", "1h")
    for key in b"\x1a", None:
        terminal.expect(re.escape(ENTER) + ".*q quits")
        assert not terminal.mode()[3] & (termios.ECHO | termios.ICANON)
        if key:
            os.write(terminal.master, key)
            terminal.leaves(148)
            os.write(terminal.master, b"\n")
    if isinstance(way, bytes):
        os.write(terminal.master, way)
    else:
        os.killpg(os.tcgetpgrp(terminal.master), way)
    terminal.leaves(status)


def test_the_last_of_so_many_frames_stays_on_the_terminal(site):
    Terminal(site, "--count", "2", *FAST).expect(re.escape(LEAVE) + ".*drops/s.*status 0")


def test_a_page_fits_its_window(site):
    raw = Raw(site, *site.hosts[:2], queues=30)
    for number in range(12):
        site.add_job(1, name=f"j{number}")
    joined(site.workers(1, "-", WEIR_JOB="j11"))
    raw.echo()
    terminal = Terminal(site, *FAST)
    page = wait_until(lambda: (page := terminal.page())[1] and page, "a frame")
    assert len(page) == 24 and max(map(len, page)) <= 80 and page[-1].split()[0] == "raw"
    assert page[4] == "jobs (5 of 12):" and page[5].endswith("RETRIES/S")
    assert page[6].split()[:2] == ["j11", "running"] and "queues (5 of 30):" in page
    for lines, columns in (60, 100), (9, 20), (1, 1):
        terminal.resize(lines, columns)
        wait_until(lambda: len(terminal.page()) == lines, "the new size")
        page = terminal.page()
        assert len(page) == lines and max(map(len, page)) <= columns
        assert ("queues:" in page) == (lines == 60)
    os.write(terminal.master, b"q")
    terminal.leaves(0)
