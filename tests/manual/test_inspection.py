"""Follows the pages about looking inside a box."""

import json
import os
import re
import shlex

import pytest

from servers import start_memcached
from services import Local, needs_adjacent_cpus, rpc_request
from testbed import KEY, WORKER, Worker, joined, together, wait_until
from tracing import Trace

CLIENT_PORT = 40000
# A recipe's output must be what the page shows, but for these: they must only be alike in being 0.
VARYING = {"ifindex", "by_cpu", "megabytes", "heard_ns", "parents_epoch", "mean_ns", "now", "pid",
           "slowest_from_ns", "cookie", "last", "handed_off", "reached", "held_slots"}
# And these may be anything.
FREE = {"retries", "cpu"}


def start_rank(host, job, rank, size, key=KEY):
    return Worker(host.start(WORKER, "-", WEIR_ADDR=host.box_addr, WEIR_JOB=job, WEIR_KEY=key,
                             RANK=rank, WORLD_SIZE=size, WEIR_SHM=0))


def start_cache(reader):
    cache = start_memcached(reader.bed, reader["server"], reader["client"], range(11211, 11213))
    cache.sock = reader["client"].udp(CLIENT_PORT)
    cache.sock.connect((reader["box"].addr, 11211))
    return cache


def start_jobs(reader):
    """train's rank 0 waits in its second call. Returns once rack has a parent."""
    box, parent = reader["box"], reader.serve("standby")
    box.add_job(2, name="train")
    box.add_job(1, "--parent", parent.addr, name="rack")
    parent.add_job(1, name="rack")
    box.weir("tenant", "add", "lab", "--ranks", 8, "--key", "another")
    ranks = joined([start_rank(host, "train", rank, 2)
                    for rank, host in enumerate(reader.workers(2))])
    together(ranks, "i32:sum:1000")
    added = box.packets("contributions")
    ranks[0].go("i32:sum:1000")
    wait_until(lambda: box.packets("contributions") > added, "the second call")
    joined([start_rank(reader["worker2"], "rack", 0, 1)])
    assert start_rank(reader["worker3"], "train", 0, 2, key="wrong").next().startswith("error")


def start_services(reader):
    """The last request is one to echo, which is never answered."""
    bed, box, server, client = reader.bed, reader["box"], reader["server"], reader["client"]
    cache = start_cache(reader)
    box.weir("group", "add", "cache", "sets", "--types", "set", "--queues", f"{server.addr}:11212")
    box.weir("service", "add", "echo", "--listen", f"{box.addr}:7000", "--protocol", "weir",
             "--idempotent", 1)
    box.weir("backend", "add", "echo", f"{server.addr}:7000")
    Local(bed, shared=True).add()
    box.stop_controller()
    for _ in range(3):
        cache.ask(b"get k\r\n")
    cache.ask(b"set k 0 0 1\r\nv\r\n")
    cache.sock.send(b"x")
    queue, request = server.udp(7000), rpc_request(1, 77)
    cache.sock.sendto(request[:12] + b"\2" + request[13:], (client.box_addr, 7000))
    queue.recv(99)


def masked(line):
    value = json.loads(line) if line[0] in "[{" else line
    if not isinstance(value, dict):
        return value
    return {key: None if key in FREE else bool(item) if key in VARYING else item
            for key, item in value.items()}


@needs_adjacent_cpus
def test_bpftool(reader):
    # So that the jobs, which come before the services, fill the maps of XDP too.
    reader["box"].weir("attach", "eth0", "--mode", "native")
    box, setup = reader.serve(), reader.block("cd ")
    start_jobs(reader)
    start_services(reader)
    Trace(box, "--drops")
    box.wait_for_signals(1)

    recipes, wrong = [reader.block(block.text) for block in list(reader.unread)], []
    for recipe in recipes:
        shown, got = re.findall(r"(?m)^# (.*)", recipe), reader.type("box", setup + recipe)
        if not shown or [*map(masked, shown)] != [*map(masked, got.splitlines())]:
            wrong.append(f"{recipe}gave\n{got}")
    assert not wrong, "\n".join(wrong)
    assert set(re.findall(r"pinned maps/(\w+)", "".join(recipes))) == \
        set(os.listdir(box.pin_dir / "maps")), "each map needs a recipe"
    ipv6 = '{"addr": {"bytes": [253, 87, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10]}, "port": 7}'
    assert reader.type("box", f"{setup}echo '{ipv6}' | q place") == \
        '"[fd57:0000:0000:0000:0000:0000:0000:000a]:7"\n'


@pytest.mark.parametrize("reader", ["networks", "state", "upgrading", "faults", "security",
                                    "limits"], indirect=True)
def test_a_page_that_opens_with_a_report_on_the_box(reader):
    reader.serve_job()
    word = "wire format: " if reader.page.path.stem == "upgrading" else "train"
    assert word in reader.run("box", "weir ")
    if reader.page.path.stem == "state":
        reader.skip("holds the lock", "it is an error, which test_kills.py brings about")


def test_wire_format(reader):
    assert "wire format: 2" in reader.run("box", "weir --version")
    for block in list(reader.unread):
        reader.skip(block.text, "it is pseudocode")


def test_tracing(reader):
    def steady(text):
        return re.sub(r"(?m)^\S+ |^.* paused .*\n|(?<=id=)\d+|(?<=latency_us=)\S+|(?<=:1121)\d", "",
                      text).splitlines()

    box, cache = reader.serve(), start_cache(reader)
    first, second = reader.block("weir trace").splitlines()
    trace = box.start(*first.split())
    started = trace.stdout.readline()
    cache.ask(b"get k\r\n")
    assert steady(started + trace.stdout.read()) == steady(reader.block("why=idle"))
    assert json.loads(reader.type("box", second).splitlines()[-1])["event"] == "end"

    box.add_job(1, name="train")
    worker = reader["worker0"]
    rank, = joined([start_rank(worker, "train", 0, 1)])
    dumpcap, tshark = reader.block("dumpcap").splitlines()
    capture = worker.start("env", "-C", reader.folder, *shlex.split(dumpcap))
    wait_until(lambda: rank.do("i32:sum:9") and capture.poll() is not None, "the capture")
    lines = reader.type("worker0", tshark, HOME=reader.folder).splitlines()[1:]
    assert lines and all("open seat=0 slot=0" in line and "of 9 i32" in line for line in lines)
    filters = [code for code in reader.page.code if re.match(r"weir(_rpc)?\.(?!lua)", code)]
    assert len(filters) > 5
    reader.type("worker0", "tshark -X lua_script:contrib/weir.lua -r job.pcapng "
                           f"-Y '{' or '.join(filters)}'", HOME=reader.folder)
