"""Servers that fail, hang or die, and servers that only seem to."""

import fcntl
import itertools
import os
import random
import signal
import socket
import struct
import time

import pytest

from dns_mock import NOERROR, PROXY_LOCAL, REFUSED, SERVFAIL, Asker, Resolver, healthy
from findings import Doctor
from metrics import HTTP, Scrape, get
from services import Client, Raw, frame, run_memcached
from test_dns import PORTS, start_nsd
from test_local import CPUS, ON_CPUS
from testbed import BUILD, TOOLS, Testbed, read_line, wait_until

POLICIES = ["auto", "pallas", "jsq2", "hash"]


@pytest.fixture(scope="module")
def lasting_bed():
    bed = Testbed()
    try:
        yield bed.one_armed(2).attach().serve("--http", HTTP)
    finally:
        bed.close()


@pytest.fixture
def rack(site):
    """A shared testbed, whose services and log end with the test."""
    site.hosts[0].sysctl("ipv4/icmp_ratelimit", 0)
    site.log()
    site.box.logged = ""
    yield site
    for service in site.ask("service", "list")["services"]:
        site.weir("service", "del", service["name"])


def healths(bed):
    return [row["health"].replace("slow", "ok") for row in bed.ask("backend", "list")["backends"]]


def wait_for(bed, *wanted):
    wait_until(lambda: healths(bed) == list(wanted), f"the healths {wanted}")


def wait_for_log(bed, phrase):
    wait_until(lambda: phrase in bed.log(), f"'{phrase}' in the log")


def add_service(bed, name, protocol, port, *backends, words=()):
    bed.weir("service", "add", name, "--listen", bed.endpoint(bed.box.addr, port),
             "--protocol", protocol, *words)
    for backend in backends:
        bed.weir("backend", "add", name, backend)


def resolvers(bed, *answers, policy="auto", **probing):
    servers = [Resolver(bed.hosts[0], 5301 + i, answer, **probing)
               for i, answer in enumerate(answers)]
    add_service(bed, "names", "dns", 53, *(server.name for server in servers),
                words=("--policy", policy))
    return servers


def wait_for_probes(*servers):
    """A second probe shows that the first one's answer was heard."""
    goals = [server.probes + 2 for server in servers]
    wait_until(lambda: all(one.probes >= goal for one, goal in zip(servers, goals)), "probes")


@pytest.mark.parametrize("policy, rcode", [(policy, SERVFAIL) for policy in POLICIES]
                         + [("auto", REFUSED)])
def test_a_resolver_that_fails_at_once_is_left_out_and_named(rack, policy, rcode):
    """It answers probes as well as the other does, so only clients' queries show it."""
    _, broken = resolvers(rack, lambda _: (0.01, NOERROR), lambda _: (0, rcode), policy=policy)
    asker = Asker(rack.hosts[1])
    answers = asker.tally(120)
    assert answers[NOERROR] > 0.8 * 120 and answers[NOERROR] + answers[rcode] == 120
    wait_until(lambda: asker.tally(5) and healths(rack)[1] == "failing", "its name")
    rows = rack.ask("status")["services"][0]["queues"]
    assert [(row["health"], row["failures"]) for row in rows] == [("ok", 0),
                                                                  ("failing", broken.queries)]
    assert rack.ask("type", "list")["types"][0]["cost_us"] > 5000
    wait_for_log(rack, f"service names: queue {broken.name} is failing")
    assert Scrape(rack.box).value("queue_failing", queue=broken.name) == 1
    Doctor(rack.box).find("service", "warning", f"{broken.name} of the service 'names' is failing")

    broken.answer = healthy
    wait_until(lambda: asker.tally(10) and healths(rack) == ["ok", "ok"], "its return")
    wait_for_log(rack, f"{broken.name} is ok")


UNBOUND = """\
server:
    interface: {addr}@{port}
    access-control: 0.0.0.0/0 allow
    username: ""
    chroot: ""
    pidfile: ""
    use-syslog: no
    module-config: "iterator"
    do-not-query-address: 0.0.0.0/0
    do-not-query-address: ::/0
    local-zone: "test." {zone}
"""


def test_an_unbound_that_can_ask_no_other_server_is_named(rack, tmp_path):
    server, client = rack.hosts
    zones = {5301: 'static\n    local-data: "www.test. A 198.18.0.80"', 5302: "nodefault"}
    for port, zone in zones.items():
        config = tmp_path / f"{port}.conf"
        config.write_text(UNBOUND.format(addr=server.addr, port=port, zone=zone))
        server.start("unbound", "-d", "-c", config)
        wait_until(lambda: f":{port} " in server.run("ss", "-Hlun").stdout, "Unbound")
    add_service(rack, "names", "dns", 53, f"{server.addr}:5301", f"{server.addr}:5302")
    asker = Asker(client)
    assert asker.tally(200)[NOERROR] > 0.8 * 200
    wait_until(lambda: asker.tally(10) and healths(rack) == ["ok", "failing"], "its name")


def test_a_resolver_that_fails_its_probes_gets_no_query(rack):
    _, broken = resolvers(rack, healthy, lambda _: (0, SERVFAIL), policy="hash")
    broken.probe_answer = 0, SERVFAIL
    wait_for(rack, "ok", "failing")
    assert Asker(rack.hosts[1]).tally(200) == {NOERROR: 200}
    broken.probe_answer = 0, NOERROR
    wait_for(rack, "ok", "ok")


@pytest.mark.parametrize("policy", POLICIES)
def test_names_that_fail_everywhere_condemn_no_resolver(rack, policy):
    servers = resolvers(rack, healthy, healthy, policy=policy)
    good, bad = Asker(rack.hosts[1], 1), Asker(rack.hosts[1], 1)
    for bad_run, good_run, rounds in (300, 0, 1), (1, 1, 200), (1, 9, 50), (40, 10, 10):
        for _ in range(rounds):
            assert bad.tally(bad_run, "bad") == {SERVFAIL: bad_run}
            assert good.tally(good_run)[NOERROR] == good_run
        assert healths(rack) == ["ok", "ok"]
        assert get(rack.box, "/ready/names")[0] == 200
    before, crowd = [server.queries for server in servers], Asker(rack.hosts[1], 32)
    wait_until(lambda: crowd.tally(50) and
               all(one.queries > count + 20 for one, count in zip(servers, before)), "both in use")
    assert "failing" not in rack.log()


@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_slow_and_missing_answers_do_not_count_against_a_resolver(rack, policy):
    servers = resolvers(rack, healthy, healthy, policy=policy)
    asker, draw, seen = Asker(rack.hosts[1]), random.Random(1), set()
    for _ in range(10):
        asker.send("slow")
    for pause in 0.05, 0.002, 0, 0:
        for _ in range(10):
            for _ in range(2 if pause > 0.01 else 60):
                if draw.random() < 0.2:
                    asker.send(draw.choice(["slow", "far", "far", "lost"]))
                assert asker.ask() == NOERROR
                time.sleep(pause)
            seen |= {row["health"] for row in rack.ask("backend", "list")["backends"]}
    assert seen - {"slow"} == {"ok"} and "is silent" not in rack.log()
    assert min(server.queries for server in servers) > asker.sent / 10
    assert rack.ask("type", "list")["types"][0]["cost_us"] < 20_000


@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_no_query_tests_a_resolver_that_hangs(rack, policy):
    alive, hung = resolvers(rack, healthy, healthy, policy=policy)
    asker = Asker(rack.hosts[1])
    asker.tally(32)
    wait_for_probes(alive, hung)
    hung.answer, hung.probe_answer = lambda _: None, None
    wait_until(lambda: asker.ask(timeout=0.2) is None or healths(rack)[1] == "silent", "a loss")
    wait_for(rack, "ok", "silent")
    wait_for_log(rack, f"{hung.name} is silent")
    before = hung.queries
    # Longer than a verdict holds unless it is renewed.
    for _ in range(35):
        assert asker.tally(4) == {NOERROR: 4}
        time.sleep(0.1)
    assert hung.queries == before
    hung.answer, hung.probe_answer = healthy, (0, REFUSED)
    wait_for(rack, "ok", "ok")
    wait_until(lambda: asker.tally(16) == {NOERROR: 16} and hung.queries > before, "its return")


def test_servers_that_ignore_probes_still_get_queries(rack):
    servers = resolvers(rack, healthy, healthy, probe_answer=None)
    asker = Asker(rack.hosts[1])
    wait_for(rack, "silent", "silent")
    wait_until(lambda: asker.ask() == NOERROR and min(one.queries for one in servers) > 5, "both")
    wait_for_probes(*servers)
    assert healths(rack) == ["ok", "ok"]
    Doctor(rack.box).find("service", "ok")


def test_a_probe_starts_with_a_proxy_header_where_one_is_expected(rack):
    server = Resolver(rack.hosts[0], 5301, healthy)
    add_service(rack, "names", "dns", 53, server.name, words=("--client-address", "proxy"))
    wait_for_probes(server)
    assert server.prefixes == {PROXY_LOCAL} and healths(rack) == ["ok"]


def test_nsd_answers_probes(rack, tmp_path):
    start_nsd(rack, *rack.hosts, tmp_path)
    rack.weir("backend", "add", "names", f"{rack.hosts[0].addr}:{PORTS[-1] + 1}")
    wait_for(rack, *["ok"] * len(PORTS), "refusing")
    assert "silent" not in str(Doctor(rack.box).findings())


@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_quiet_writes_do_not_go_to_a_closed_port(rack, policy):
    server, client = rack.hosts
    run_memcached(rack, server, server.addr, [11211])
    add_service(rack, "cache", "memcached", 11211, f"{server.addr}:11211-11212",
                words=("--policy", policy))
    wait_for(rack, "ok", "refusing")
    wait_for_log(rack, f"{server.addr}:11212 is refusing")
    clients = [Client(client, 11211) for _ in range(20)]
    for number, one in enumerate(clients):
        one.sock.send(frame(1, b"set k%d 0 0 1 noreply\r\nv\r\n" % number))
    for number, one in enumerate(clients):
        assert one.ask(b"get k%d\r\n" % number, b"END\r\n").startswith(b"VALUE")
    assert rack.ask("backend", "list")["backends"][1]["requests"] == 0


@pytest.mark.parametrize("protocol", ["memcached", "weir"])
def test_ready_follows_a_server_on_an_idle_box(rack, protocol):
    server = rack.hosts[0]
    queue = f"{server.addr}:7000"

    def start():
        return (server.start(TOOLS / "rpc_tool", queue) if protocol == "weir" else
                server.start("memcached", "-u", "nobody", "-t", 1, "-U", 7000, "-l", queue))

    def wait_for_pages(status, phrase):
        wait_until(lambda: all(page[0] == status and phrase in page[1] for page in
                               (get(rack.box, "/ready"), get(rack.box, "/ready/one"))), phrase)

    add_service(rack, "one", protocol, 7000, queue)
    wait_for_pages(503, f"{queue} is refusing")
    wait_for_log(rack, "is refusing")
    process = start()
    wait_for_pages(200, "ready")
    wait_for_log(rack, "is ok")
    process.send_signal(signal.SIGSTOP)
    wait_for_pages(503, f"{queue} is silent")
    wait_for_log(rack, "is silent")
    process.send_signal(signal.SIGCONT)
    wait_for_pages(200, "ready")
    assert rack.ask("backend", "list")["backends"][0]["requests"] == 0


def test_probes_go_on_while_a_command_holds_the_lock(rack):
    server, = resolvers(rack, healthy)
    wait_until(lambda: server.probes, "a probe")
    folder = os.open(rack.pin_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        server.close()
        wait_for_log(rack, "is refusing")
        assert get(rack.box, "/ready/names")[0] == 503
    finally:
        os.close(folder)


def test_the_most_queues_are_all_probed(rack):
    server = rack.hosts[0]
    timers = server.start(BUILD / "weir-timers", f"{server.addr}:7000-8022")
    assert read_line(timers) == "ready"
    add_service(rack, "wide", "weir", 7000, f"{server.addr}:7000-8023")
    wait_for(rack, *["ok"] * 1023, "refusing")
    timers.send_signal(signal.SIGSTOP)
    wait_until(lambda: rack.log().count("is silent") == 1023, "every queue in the log")
    timers.send_signal(signal.SIGCONT)
    wait_until(lambda: rack.log().count("is ok") == 1023, "their return")


def lose_until_refusing(raw, queue):
    """Sends requests until one has met the closed port. Returns how many were lost."""
    lost = 0
    while healths(raw.bed)[queue] != "refusing":
        raw.send()
        try:
            index, datagram, sender = raw.take(0.3)
            raw.queues[index].sendto(datagram, sender)
            raw.sock.recv(99)
        except socket.timeout:
            lost += 1
        assert raw.sent < 200
    return lost


def reopen(raw, host):
    raw.queues.append(host.udp(raw.ports[1]))
    wait_until(lambda: raw.echo() == 1, "its return")


@pytest.mark.parametrize("ipv6, local", list(itertools.product([False, True], repeat=2)))
def test_icmp_takes_a_raw_queue_out_until_it_listens_again(make_bed, ipv6, local):
    bed = make_bed(ipv6=ipv6).one_armed(2).attach().serve()
    server = bed.box if local else bed.hosts[0]
    raw = Raw(bed, server, bed.hosts[1])
    raw.queues.pop().close()
    assert lose_until_refusing(raw, 1) == 1
    for _ in range(35 if not ipv6 and not local else 5):
        assert raw.echo() == 0
        time.sleep(0.1)
    wait_for_log(bed, "is refusing")
    reopen(raw, server)
    assert bed.ask("backend", "list")["backends"][1]["requests"] == 2


def test_an_icmp_error_counts_only_with_the_ticket_of_a_request(rack):
    server, client = rack.hosts
    raw = Raw(rack, server, client, queues=1)
    raw.send()
    _, request, (box, port) = raw.take()
    with server.entered():
        icmp = rack.stack.enter_context(
            socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP))

    def report(payload):
        passed = rack.box.packets("passed")
        quoted = struct.pack("!BBHIBBH4s4s4H", 0x45, 0, 28 + len(request), 0, 64, 17, 0,
                             socket.inet_aton(box), socket.inet_aton(server.addr),
                             port, raw.ports[0], 8 + len(request), 0)
        icmp.sendto(struct.pack("!BB6x", 3, 3) + quoted + payload, (box, 0))
        wait_until(lambda: rack.box.packets("passed") > passed, "the error")

    report(b"")
    report(request[:2] + bytes([request[2] ^ 1]) + request[3:])
    assert "refusing" not in healths(rack) and "refusing" not in rack.log()
    report(request)
    wait_for_log(rack, "is refusing")


def test_a_rejected_client_takes_no_local_queue_out(bed):
    bed.one_armed(2).attach().serve()
    raw = Raw(bed, bed.box, bed.hosts[1], queues=1)
    bed.box.nft(f"""table inet wall {{ chain in {{ type filter hook input priority 0
                    ip saddr {bed.hosts[0].addr} udp dport 6000 reject; }}; }}""")
    sock = Client(bed.hosts[0], 6000).sock
    sock.send(b"hello")
    with pytest.raises(ConnectionRefusedError):
        sock.recv(99)
    assert healths(bed) == ["ok"] and raw.echo() == 0


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_each_socket_of_a_shared_port_is_probed(rack):
    with rack.box.entered():
        socks = [socket.socket(rack.family, socket.SOCK_DGRAM) for _ in CPUS]
    for sock in socks:
        rack.stack.callback(sock.close)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.bind((rack.box.addr, 7000))
    add_service(rack, "own", "memcached", 7000, f"{rack.box.addr}:7000{ON_CPUS}")

    def only_the_first_answers():
        probe, sender = socks[0].recvfrom(99)
        socks[0].sendto(probe[:8] + b"VERSION 1\r\n", sender)
        return healths(rack) == ["ok", "silent"]

    socks[0].settimeout(60)
    wait_until(only_the_first_answers, "the second socket's silence")


def test_without_a_controller_icmp_is_heeded_and_no_queue_stays_out(bed):
    server, client = bed.one_armed(2).attach().hosts
    raw = Raw(bed, server, client)
    raw.queues.pop().close()
    assert lose_until_refusing(raw, 1) == 1
    reopen(raw, server)


def test_a_killed_controllers_verdicts_run_out(bed):
    _, hung = resolvers(bed.one_armed(2).attach().serve(), healthy, healthy)
    hung.probe_answer = None
    wait_for(bed, "ok", "silent")
    bed.box.controller.kill()
    asker = Asker(bed.hosts[1])
    wait_until(lambda: asker.ask() == NOERROR and hung.queries, "a query for it")
