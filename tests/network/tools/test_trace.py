"""weir trace, on a live box."""

import re
import signal
import struct
import time

import pytest

import maps
from boxes import expect_all_replaced, load_other, programs_in_use
from servers import start_memcached
from services import BOUNCE, CLONE, Local, Raw, Rpc, needs_adjacent_cpus, occupy_and_clone, types
from testbed import KEY, PATIENCE, WEIR, finished, go_all, joined, read_line, together, wait_until
from tracing import Trace
from workers import QUORUM, outcomes, start_quorum

pytestmark = pytest.mark.xdp


@pytest.fixture
def site(sites):
    return sites.port_per_host(2)


def is_on(bed):
    with maps.pinned(bed.pin_dir / "maps/weir_tracer") as tracer:
        return any(tracer.get(maps.index(0))[:8])


def name_of(bed, host, sock):
    return bed.endpoint(host.addr, sock.getsockname()[1])


def queue_name(bed, index):
    return bed.endpoint(bed.hosts[0].addr, 6000 + index)


def of_kind(events, kind):
    return [event for event in events if event["event"] == kind]


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_a_request_its_reply_and_its_drops(sites, ipv6):
    site = sites.port_per_host(2, ipv6=ipv6)
    server, client = site.hosts
    raw, trace = Raw(site, server, client), Trace(site.box)
    asker, listen = name_of(site, client, raw.sock), site.endpoint(client.box_addr, Raw.PORT)

    client.udp().sendto(b"not for Weir", (client.box_addr, 9))
    before = time.time()
    queue = queue_name(site, raw.echo(kind=7))
    request = {"service": "raw", "client": asker, "id": 1, "type": "7", "group": "default",
               "queue": queue}
    sent = trace.expect("request", **request, why="idle", outstanding=1)
    answered = trace.expect("reply", **request)
    assert before - 1 < sent["time"] < time.time() + 1
    assert 0 < answered["latency_us"] < PATIENCE * 1e6

    raw.sock.send(b"x")
    drop = trace.expect("drop", reason="short_request", service="raw", to=listen, bytes=1)
    assert drop["from"] == asker and not {"type", "queue", "client"} & set(drop)
    raw.send()
    index, datagram, sender = raw.take()
    raw.queues[index].sendto(datagram[:1] + b"\0\0\7\7", sender)
    trace.expect("request")
    trace.expect("drop", reason="unknown_reply", service="raw", queue=queue_name(site, index))
    site.weir("backend", "drain", "raw", raw.backend)
    raw.send(kind=3)
    trace.expect("drop", reason="no_queue", service="raw", type="3", id=3)
    assert trace.stop() == [] and trace.remarks[-1]["events"] == 6
    assert not is_on(site)


@pytest.mark.smoke
def test_text_has_a_line_for_each_event_with_the_protocols_names(site):
    server, client = site.hosts
    cache = start_memcached(site, server, client, ports=[11211])
    process = site.box.start(WEIR, "trace", "--count", 2)
    assert read_line(process).endswith(" start")
    cache.ask(b"get k\r\n")
    out = process.communicate(timeout=PATIENCE)[0]
    clock = r"\d\d:\d\d:\d\d\.\d{6}"
    request = (f"service=cache client={name_of(site, client, cache.sock)} id=1 type=get:s "
               f"group=default queue={server.addr}:11211")
    assert re.fullmatch(f"{clock} request {request} why=idle outstanding=1\n"
                        f"{clock} reply   {request} latency_us=[0-9.]+\n"
                        f"{clock} end     events=2 lost=0\n", re.sub(".* paused .*\n", "", out))


def test_each_policy_says_why(sites):
    site = sites.one_armed(2)
    raw = Raw(site, *site.serve().hosts)
    wait_until(lambda: raw.echo() >= 0 and types(site)["0"]["cost_us"], "the cost")
    site.stop_controller()
    trace = Trace(site.box)
    for policy, why in ("pallas", "turn"), ("jsq2", "shorter"), ("hash", "hash"):
        site.weir("service", "set", "raw", "--policy", policy)
        hashed = raw.echo()
        trace.expect("request", why=why, queue=queue_name(site, hashed))
        trace.expect("reply")

    def ask_with_one_dead():
        raw.send()
        index, datagram, sender = raw.take()
        line = trace.expect("request", queue=queue_name(site, index))
        if index != hashed:
            raw.queues[index].sendto(datagram, sender)
            trace.expect("reply")
        return index, line["why"]

    def until_said(why):
        return wait_until(lambda: (got := ask_with_one_dead())[1] == why and got, why)[0]

    assert until_said("detour") != hashed
    site.weir("service", "set", "raw", "--policy", "auto")
    site.weir("group", "add", "raw", "own", "--types", 0, "--queues", queue_name(site, hashed))
    assert until_said("silent") == hashed
    assert until_said("refuge") != hashed


def test_bounces_clones_and_parts(sites):
    site = sites.one_armed(2)
    rpc = Rpc(site, "--idempotent", "1", "--policy", "hash")
    trace = Trace(site.box)
    rpc.request(2, 5)
    first = rpc.take()
    rpc.respond(first, BOUNCE)
    rpc.respond(rpc.take())
    trace.expect("request", id=5)
    assert trace.expect("bounce", id=5, type="2", why="hash")["from"] == queue_name(site, first[0])
    trace.expect("reply", id=5)

    for part, why in enumerate(["hash", "same_request"]):
        rpc.request(2, 6, part=part, parts=2)
        trace.expect("request", id=6, why=why, queue=queue_name(site, (taken := rpc.take())[0]))
    rpc.respond(taken)
    trace.expect("reply", id=6)

    occupy_and_clone(rpc, 1)
    original, clone = sorted([rpc.take(), rpc.take()], key=lambda taken: taken[1][2] & CLONE)
    assert "clone" not in trace.expect("request")
    trace.expect("request", queue=queue_name(site, original[0]), clone=queue_name(site, clone[0]))
    rpc.respond(clone)
    trace.expect("reply", queue=queue_name(site, clone[0]))
    rpc.respond(original)
    trace.expect("drop", reason="slower_copy", queue=queue_name(site, original[0]), type="1")


@needs_adjacent_cpus
def test_a_server_on_the_box(sites):
    site = sites.port_per_host(1)
    local = Local(site, shared=False).add()
    trace = Trace(site.box)
    assert local.echo(kind=1) == 1
    for event in "request", "reply":
        trace.expect(event, service="raw", id=1, group="g1", queue=local.names[1],
                     client=name_of(site, local.client, local.sock))


@pytest.mark.guest_wide
@pytest.mark.both_paths
def test_a_call_from_its_opening_to_its_results_and_no_secrets(bed):
    ranks = joined(bed.port_per_host(2).attach().serve().add_job(2).workers(2, "-"))
    trace = Trace(bed.box, "--job", "job")
    together(ranks, "i32:sum:1000")
    counted = bed.box.job()
    events = trace.stop()
    call = {"job": "job", "round": of_kind(events, "call")[0]["round"], "slot": 0,
            "collective": "allreduce", "count": 1000, "type": "int32", "op": "sum"}
    for event in of_kind(events, "open") + of_kind(events, "call"):
        assert event == {**event, **call}
    assert sorted(event["rank"] for event in of_kind(events, "open")) == [0, 1]
    assert len(of_kind(events, "call")) == 1
    assert len(of_kind(events, "result")) == -(-4000 // counted["payload"])

    with maps.pinned(bed.pin_dir / "maps/weir_members") as members:
        tokens = [value[:8] for value in members.entries().values()]
    with maps.pinned(bed.pin_dir / "maps/weir_drafts") as drafts:
        scratch = bed.box.run("bpftool", "-j", "map", "dump", "id", drafts.id).stdout
    raw = bytes(int(byte, 16) for byte in re.findall('"0x(..)"', scratch))
    assert len(tokens) == 2 and b"job" in raw and KEY not in trace.out
    for token in tokens:
        assert token not in raw and str(int.from_bytes(token, "little")) not in trace.out

    trace = Trace(bed.box)
    for rank, count in zip(ranks, (1, 2)):
        rank.go(f"i32:sum:{count}")
    assert trace.until("call")["conflict"]


@pytest.mark.both_paths
def test_a_quorum_names_the_late(sites):
    site = sites.one_armed(2)
    ranks = start_quorum(site.serve(), 4, 2)
    trace = Trace(site.box)
    outcomes([ranks[0], ranks[2]], QUORUM)
    line = trace.until("quorum")
    assert (line["late"], line["type"], line["job"]) == ([1, 3], "float32", "job")


@pytest.mark.both_paths
def test_a_lost_result_is_retried_to_its_rank(site):
    ranks = joined(site.serve().add_job(2).workers(2, "-"))
    trace = Trace(site.box)
    site.hosts[1].drop("udp sport 9347 @th,88,8 64")
    go_all(ranks, "i32:sum:9")
    call = trace.until("call")
    retry = wait_until(lambda: (line := trace.until("retry"))["rank"] == 1 and line, "rank 1")
    assert (retry["job"], retry["slot"], retry["round"]) == ("job", 0, call["round"])


@pytest.mark.both_paths
def test_a_box_below_names_its_own_job(bed):
    rack = bed.port_per_host(1).new_rack(bed.box, 1)
    bed.attach().serve()
    bed.box.add_job(1, name="other")
    bed.add_job(2)
    trace = Trace(rack, "--job", "job")
    bed.allreduce(2, "i32:sum:9")
    assert {"open", "partial", "call"} <= {event["event"] for event in trace.stop()}


@pytest.mark.both_paths
def test_bad_aggregation_packets_are_named_and_their_text_is_tamed(bed):
    site = bed.port_per_host(1, gro=False).attach()
    host, = site.serve().add_job(2).hosts
    # TC does not check a packet whose UDP checksum is verified, or has yet to be made.
    host.run("ethtool", "-K", "eth0", "tx", "off")
    site.allreduce(1, "i32:sum:1")
    sock, trace = host.connect(9347), Trace(site.box, "--drops")
    for packet, fields in [
            (b"hello", {"reason": "malformed"}),
            (b"WR\3\2".ljust(64, b"\0"), {"reason": "wire_version"}),
            (b"WR\2\2" + struct.pack("<I12xIHH36x", 1, 7, 0, 3),
             {"reason": "bad_check", "job": "job", "packet": "data", "slot": 3, "round": 7}),
            (b"WR\2\x63" + b"\xff" * 60, {"reason": "bad_check", "packet": "unknown"}),
            (b"WR\2\x80" + bytes(12) + b"a\x1b[2J\xff b".ljust(64, b"c") + bytes(3000),
             {"reason": "fragment", "packet": "join", "job": "a?[2J??b".ljust(64, "c")})]:
        sock.send(packet)
        line = trace.expect("drop", **fields, to=f"{host.box_addr}:9347")
        assert line["from"] == name_of(site, host, sock) and "rank" not in line
        assert ("job" in line) == ("job" in fields)


@pytest.mark.guest_wide
def test_a_drop_at_tc(bed):
    raw = Raw(bed, *bed.port_per_host(2).attach("--mode", "generic").hosts)
    bed.box.ip("link set port0 mtu 1280")
    trace = Trace(bed.box, "--drops", "--service", "raw")
    raw.send(body=bytes(1400))
    line = trace.expect("drop", reason="too_big", service="raw", bytes=1405)
    assert line["from"] == name_of(bed, bed.hosts[1], raw.sock)


@pytest.mark.guest_wide
def test_a_drop_of_a_results_copy(bed):
    ranks = joined(bed.port_per_host(2).attach().serve().add_job(2).workers(2, "-"))
    bed.stop_controller()
    trace = Trace(bed.box, "--job", "job", "--drops")
    with maps.pinned(bed.pin_dir / "maps/weir_cursors") as cursors:
        maps.checked(maps.libbpf.bpf_map_delete_elem(cursors.fd, cursors.keys()[0]))
    together(ranks, "i32:sum:9")
    drop, = (event for event in trace.stop() if event["reason"] == "no_egress")
    assert (drop["job"], drop["packet"], drop["slot"]) == ("job", "result", 0)


@pytest.mark.guest
@pytest.mark.guest_only
def test_under_the_dispatcher(bed):
    load_other(bed.port_per_host(2), 10)
    raw, trace = Raw(bed, *bed.attach().hosts), Trace(bed.box)
    assert bed.ask("status")["interfaces"][0]["hook"] == "dispatcher"
    trace.expect("request", queue=queue_name(bed, raw.echo()), why="idle")


def test_filters(site):
    raw = Raw(site, *site.serve().add_job(1).add_tenant().hosts)
    site.box.add_job(1, name="raw")

    def seen(*words):
        trace = Trace(site.box, *words)
        raw.sock.send(b"x")
        raw.echo()
        for job in "job", "raw", "team/new":
            finished(site.workers(1, "i32:sum:1", WEIR_JOB=job))
        return {(event["event"], event.get("job") or "service") for event in trace.stop()
                if "service" in event or event["event"] == "call"}

    requests = {(event, "service") for event in ("drop", "request", "reply")}
    assert seen("--drops") == {("drop", "service")}
    assert seen("--service", "raw") == requests
    assert seen("--job", "raw") == {("call", "raw")}
    assert seen("--job", "team/new", "--service", "raw") == requests | {("call", "team/new")}


def test_it_ends_by_itself_and_refuses_bad_words(bed):
    assert "nothing is attached" in bed.refusal("trace")
    raw = Raw(bed, *bed.port_per_host(2).attach().hosts)
    assert Trace(bed.box, "--duration", "50ms").finish() == []
    trace = Trace(bed.box, "--count", 3)
    for _ in range(5):
        raw.echo()
    assert [event["id"] for event in trace.finish()] == [1, 1, 2]
    assert "no job 'nope'" in bed.refusal("trace", "--job", "nope")
    assert "no tenant 'nope'" in bed.refusal("trace", "--job", "nope/job")
    assert "no service 'nope'" in bed.refusal("trace", "--service", "nope")
    assert "--count takes" in bed.refusal("trace", "--count", 0, status=2)
    assert "--duration takes" in bed.refusal("trace", "--duration", "soon", status=2)

    trace = Trace(bed.box)
    trace.process.stdout.close()
    raw.echo()
    assert trace.process.wait(PATIENCE) == 0 and not is_on(bed)


def test_events_that_find_no_room_are_counted(bed):
    raw, trace = Raw(bed, *bed.port_per_host(2).attach().hosts), Trace(bed.box, "--drops")

    def is_full():
        for _ in range(5000):
            raw.sock.send(b"x")
        with maps.pinned(bed.pin_dir / "maps/weir_tracer") as tracer:
            return any(tracer.get(maps.index(0))[8:16])

    wait_until(is_full, "a full ring")
    raw.echo()
    dropped, shown = bed.drops()["short_request"], len(trace.stop())
    lost = sum(line["events"] for line in of_kind(trace.remarks, "lost"))
    assert trace.remarks[-1] == {**trace.remarks[-1], "events": shown, "lost": lost} and lost
    assert shown + lost == dropped or of_kind(trace.remarks, "paused")


def test_one_at_a_time_and_a_killed_or_stopped_one_leaves_it_off(site):
    raw, trace = Raw(site, *site.hosts), Trace(site.box)
    assert f"process {trace.process.pid} is tracing" in site.refusal("trace")
    raw.echo()
    trace.expect("request")
    trace.process.kill()
    wait_until(lambda: raw.echo() >= 0 and not is_on(site), "tracing to end")

    trace = Trace(site.box)
    raw.echo()
    trace.expect("request", id=raw.sent)
    trace.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: raw.echo() >= 0 and not is_on(site), "tracing to pause")
    trace.process.send_signal(signal.SIGCONT)
    wait_until(lambda: is_on(site), "tracing to go on")
    raw.echo()
    assert trace.stop()[-1]["id"] == raw.sent
    assert of_kind(trace.remarks, "paused")


def test_it_outlives_an_upgrade_and_ends_at_a_detach(bed, other_weir):
    raw, trace = Raw(bed, *bed.port_per_host(2).attach().hosts), Trace(bed.box)
    before = programs_in_use(bed)
    bed.box.run(other_weir, "attach", "port0")
    expect_all_replaced(bed, before)
    raw.echo()
    trace.expect("request")
    trace.expect("reply")
    bed.weir("detach", "--all")
    trace.expect("end", events=2, lost=0)
    assert "Weir was detached" in trace.next()["error"]
    assert trace.process.wait(PATIENCE) == 1
