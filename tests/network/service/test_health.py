"""Servers that fail, hang or die, and servers that only seem to."""

import itertools
import random
import signal
import socket
import struct
import time

import pytest

from boxes import locked
from dns_mock import NOERROR, PROXY_LOCAL, REFUSED, SERVFAIL, Asker, Resolver, healthy
from findings import Doctor
from metrics import HTTP, Scrape, get
from servers import NSD_PORTS, RPC_TOOL, TIMERS, run_example, run_memcached, run_unbound, start_nsd
from services import ON_CPUS, POLICIES, Client, Raw, add_service, frame, needs_two_cpus
from testbed import PATIENCE, chain, sent_by, wait_until


@pytest.fixture
def site(sites):
    return sites.one_armed(2).serve("--http", HTTP)


def healths(bed):
    return [row["health"].replace("slow", "ok") for row in bed.list("backend")]


def wait_for(bed, *wanted):
    wait_until(lambda: healths(bed) == list(wanted), f"the healths {wanted}")


def resolvers(bed, *answers, policy="auto", **probing):
    servers = [Resolver(bed.hosts[0], 5301 + i, answer, **probing)
               for i, answer in enumerate(answers)]
    add_service(bed, "names", "dns", f"{bed.box.addr}:53", None, "--policy", policy)
    for server in servers:
        bed.weir("backend", "add", "names", server.name)
    return servers


def wait_for_probes(*servers):
    """A second probe shows that the first one's answer was heard."""
    goals = [server.probes + 2 for server in servers]
    wait_until(lambda: all(one.probes >= goal for one, goal in zip(servers, goals)), "probes")


@pytest.mark.long_variants
@pytest.mark.parametrize("policy, rcode", [(policy, SERVFAIL) for policy in POLICIES]
                         + [("auto", REFUSED)])
def test_a_resolver_that_fails_at_once_is_left_out_and_named(site, policy, rcode):
    """It answers probes as well as the other does, so only clients' queries show it."""
    _, broken = resolvers(site, lambda _: (0.01, NOERROR), lambda _: (0, rcode), policy=policy)
    asker = Asker(site.hosts[1])
    answers = asker.tally(120)
    assert answers[NOERROR] > 0.8 * 120 and answers[NOERROR] + answers[rcode] == 120
    wait_until(lambda: asker.tally(5) and healths(site)[1] == "failing", "its name")
    rows = site.ask("status")["services"][0]["queues"]
    assert [(row["health"], row["failures"]) for row in rows] == [("ok", 0),
                                                                  ("failing", broken.queries)]
    assert site.list("type")[0]["cost_us"] > 5000
    site.box.wait_for_log(f"service names: queue {broken.name} is failing")
    assert Scrape(site.box).value("queue_failing", queue=broken.name) == 1
    Doctor(site.box).find("service", "warning", f"{broken.name} of the service 'names' is failing")

    broken.answer = healthy
    wait_until(lambda: asker.tally(10) and healths(site) == ["ok", "ok"], "its return")
    site.box.wait_for_log(f"{broken.name} is ok")


def test_an_unbound_that_can_ask_no_other_server_is_named(site, tmp_path):
    server, client = site.hosts
    zones = {5301: 'static\n    local-data: "www.test. A 198.18.0.80"', 5302: "nodefault"}
    for port, zone in zones.items():
        run_unbound(server, port, tmp_path, f"""access-control: 0.0.0.0/0 allow
            module-config: "iterator"
            do-not-query-address: 0.0.0.0/0
            do-not-query-address: ::/0
            local-zone: "test." {zone}""")
    add_service(site, "names", "dns", f"{site.box.addr}:53", f"{server.addr}:5301-5302")
    asker = Asker(client)
    assert asker.tally(200)[NOERROR] > 0.8 * 200
    wait_until(lambda: asker.tally(10) and healths(site) == ["ok", "failing"], "its name")


@pytest.mark.smoke
def test_a_resolver_that_fails_its_probes_gets_no_query(site):
    _, broken = resolvers(site, healthy, lambda _: (0, SERVFAIL), policy="hash")
    broken.probe_answer = 0, SERVFAIL
    wait_for(site, "ok", "failing")
    assert Asker(site.hosts[1]).tally(200) == {NOERROR: 200}
    broken.probe_answer = 0, NOERROR
    wait_for(site, "ok", "ok")


@pytest.mark.long_variants
@pytest.mark.parametrize("policy", POLICIES)
def test_names_that_fail_everywhere_condemn_no_resolver(site, policy):
    servers = resolvers(site, healthy, healthy, policy=policy)
    good, bad = Asker(site.hosts[1], 1), Asker(site.hosts[1], 1)
    for bad_run, good_run, rounds in (300, 0, 1), (1, 1, 200), (1, 9, 50), (40, 10, 10):
        for _ in range(rounds):
            assert bad.tally(bad_run, "bad") == {SERVFAIL: bad_run}
            assert good.tally(good_run)[NOERROR] == good_run
        assert healths(site) == ["ok", "ok"]
        assert get(site.box, "/ready/names")[0] == 200
    before, crowd = [server.queries for server in servers], Asker(site.hosts[1], 32)
    wait_until(lambda: crowd.tally(50) and
               all(one.queries > count + 20 for one, count in zip(servers, before)), "both in use")
    assert "failing" not in site.log()


@pytest.mark.long_variants
@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_slow_and_missing_answers_do_not_count_against_a_resolver(site, policy):
    servers = resolvers(site, healthy, healthy, policy=policy)
    asker, draw, seen = Asker(site.hosts[1]), random.Random(1), set()
    for _ in range(10):
        asker.send("slow")
    for pause in 0.05, 0.002, 0, 0:
        for _ in range(10):
            for _ in range(2 if pause > 0.01 else 60):
                if draw.random() < 0.2:
                    asker.send(draw.choice(["slow", "far", "far", "lost"]))
                assert asker.ask() == NOERROR
                time.sleep(pause)
            seen |= {row["health"] for row in site.list("backend")}
    assert seen - {"slow"} == {"ok"} and "is silent" not in site.log()
    assert min(server.queries for server in servers) > asker.sent / 10
    assert site.list("type")[0]["cost_us"] < 20_000


@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_no_query_tests_a_resolver_that_hangs(site, policy):
    alive, hung = resolvers(site, healthy, healthy, policy=policy)
    asker = Asker(site.hosts[1])
    asker.tally(32)
    wait_for_probes(alive, hung)
    hung.answer, hung.probe_answer = lambda _: None, None
    wait_until(lambda: asker.ask(timeout=0.2) is None or healths(site)[1] == "silent", "a loss")
    wait_for(site, "ok", "silent")
    site.box.wait_for_log(f"{hung.name} is silent")
    before = hung.queries
    # Longer than a verdict holds unless it is renewed.
    for _ in range(35):
        assert asker.tally(4) == {NOERROR: 4}
        time.sleep(0.1)
    assert hung.queries == before
    hung.answer, hung.probe_answer = healthy, (0, REFUSED)
    wait_for(site, "ok", "ok")
    wait_until(lambda: asker.tally(16) == {NOERROR: 16} and hung.queries > before, "its return")


def test_servers_that_ignore_probes_still_get_queries(site):
    servers = resolvers(site, healthy, healthy, probe_answer=None)
    asker = Asker(site.hosts[1])
    wait_for(site, "silent", "silent")
    wait_until(lambda: asker.ask() == NOERROR and min(one.queries for one in servers) > 5, "both")
    wait_for_probes(*servers)
    assert healths(site) == ["ok", "ok"]
    Doctor(site.box).find("service", "ok")


def test_a_probe_starts_with_a_proxy_header_where_one_is_expected(site):
    server = Resolver(site.hosts[0], 5301, healthy)
    add_service(site, "names", "dns", f"{site.box.addr}:53", server.name, "--client-address",
                "proxy")
    wait_for_probes(server)
    assert server.prefixes == {PROXY_LOCAL} and healths(site) == ["ok"]


def test_nsd_answers_probes(site, tmp_path):
    start_nsd(site, *site.hosts, tmp_path)
    site.weir("backend", "add", "names", f"{site.hosts[0].addr}:{NSD_PORTS[-1] + 1}")
    wait_for(site, *["ok"] * len(NSD_PORTS), "refusing")
    assert "silent" not in str(Doctor(site.box).findings())


@pytest.mark.parametrize("policy", ["auto", "hash"])
def test_quiet_writes_do_not_go_to_a_closed_port(site, policy):
    server, client = site.hosts
    run_memcached(site, server, server.addr, [11211])
    add_service(site, "cache", "memcached", f"{site.box.addr}:11211", f"{server.addr}:11211-11212",
                "--policy", policy)
    wait_for(site, "ok", "refusing")
    site.box.wait_for_log(f"{server.addr}:11212 is refusing")
    clients = [Client(client, 11211) for _ in range(20)]
    for number, one in enumerate(clients):
        one.sock.send(frame(1, b"set k%d 0 0 1 noreply\r\nv\r\n" % number))
    for number, one in enumerate(clients):
        assert one.ask(b"get k%d\r\n" % number, b"END\r\n").startswith(b"VALUE")
    assert site.list("backend")[1]["requests"] == 0


@pytest.mark.parametrize("protocol", ["memcached", "weir"])
def test_ready_follows_a_server_on_an_idle_box(site, protocol):
    server = site.hosts[0]
    queue = f"{server.addr}:7000"

    def start():
        return (server.start(RPC_TOOL, queue) if protocol == "weir" else
                server.start("memcached", "-u", "nobody", "-t", 1, "-U", 7000, "-l", queue))

    def wait_for_pages(status, phrase):
        wait_until(lambda: all(page[0] == status and phrase in page[1] for page in
                               (get(site.box, "/ready"), get(site.box, "/ready/one"))), phrase)

    add_service(site, "one", protocol, f"{site.box.addr}:7000", queue)
    wait_for_pages(503, f"{queue} is refusing")
    site.box.wait_for_log("is refusing")
    process = start()
    wait_for_pages(200, "ready")
    site.box.wait_for_log("is ok")
    process.send_signal(signal.SIGSTOP)
    wait_for_pages(503, f"{queue} is silent")
    site.box.wait_for_log("is silent")
    process.send_signal(signal.SIGCONT)
    wait_for_pages(200, "ready")
    assert site.list("backend")[0]["requests"] == 0


def test_probes_go_on_while_a_command_holds_the_lock(site):
    server, = resolvers(site, healthy)
    wait_until(lambda: server.probes, "a probe")
    with locked(site.pin_dir):
        server.close()
        site.box.wait_for_log("is refusing")
        assert get(site.box, "/ready/names")[0] == 503


@pytest.mark.long
def test_the_most_queues_are_all_probed(site):
    server = site.hosts[0]
    timers = run_example(server, TIMERS, f"{server.addr}:7000-8022")
    add_service(site, "wide", "weir", f"{site.box.addr}:7000", f"{server.addr}:7000-8023")
    wait_for(site, *["ok"] * 1023, "refusing")
    timers.send_signal(signal.SIGSTOP)
    wait_until(lambda: site.log().count("is silent") == 1023, "every queue in the log")
    timers.send_signal(signal.SIGCONT)
    wait_until(lambda: site.log().count("is ok") == 1023, "their return")


def lose_until_refusing(raw, queue):
    """Sends requests until one has met the closed port. Returns how many were lost."""
    lost = 0
    while healths(raw.bed)[queue] != "refusing":
        raw.send()
        try:
            raw.reply(raw.take(0.3))
            raw.sock.recv(99)
        except socket.timeout:
            lost += 1
        assert raw.sent < 200
    return lost


def reopen(raw, host):
    raw.queues.append(host.udp(raw.ports[1]))
    wait_until(lambda: raw.echo() == 1, "its return")


@pytest.mark.long_variants
@pytest.mark.parametrize("ipv6, local", itertools.product([False, True], repeat=2))
def test_icmp_takes_a_raw_queue_out_until_it_listens_again(sites, ipv6, local):
    site = sites.one_armed(2, ipv6=ipv6).serve()
    server = site.box if local else site.hosts[0]
    raw = Raw(site, server, site.hosts[1])
    raw.queues.pop().close()
    assert lose_until_refusing(raw, 1) == 1
    for _ in range(35 if not ipv6 and not local else 5):
        assert raw.echo() == 0
        time.sleep(0.1)
    site.box.wait_for_log("is refusing")
    reopen(raw, server)
    assert site.list("backend")[1]["requests"] == 2


def test_an_icmp_error_counts_only_with_the_ticket_of_a_request(site):
    server, client = site.hosts
    raw = Raw(site, server, client, queues=1)
    raw.send()
    _, request, (box, port) = raw.take()
    icmp = server.socket(socket.SOCK_RAW, socket.IPPROTO_ICMP)

    def report(payload):
        passed = site.box.packets("passed")
        quoted = struct.pack("!BBHIBBH4s4s4H", 0x45, 0, 28 + len(request), 0, 64, 17, 0,
                             socket.inet_aton(box), socket.inet_aton(server.addr),
                             port, raw.ports[0], 8 + len(request), 0)
        icmp.sendto(struct.pack("!BB6x", 3, 3) + quoted + payload, (box, 0))
        wait_until(lambda: site.box.packets("passed") > passed, "the error")

    report(b"")
    report(request[:2] + bytes([request[2] ^ 1]) + request[3:])
    assert "refusing" not in healths(site) and "refusing" not in site.log()
    report(request)
    site.box.wait_for_log("is refusing")


def test_a_rejected_client_takes_no_local_queue_out(sites):
    site = sites.one_armed(2).serve()
    raw = Raw(site, site.box, site.hosts[1], queues=1)
    site.box.nft(chain(f"{sent_by(site.hosts[0])} udp dport 6000 reject"))
    sock = site.hosts[0].connect(6000)
    sock.send(b"hello")
    with pytest.raises(ConnectionRefusedError):
        sock.recv(99)
    assert healths(site) == ["ok"] and raw.echo() == 0


@needs_two_cpus
def test_each_socket_of_a_shared_port_is_probed(site):
    socks = site.box.reuseport(site.box.addr, 7000)
    add_service(site, "own", "memcached", f"{site.box.addr}:7000", f"{site.box.addr}:7000{ON_CPUS}")

    def only_the_first_answers():
        probe, sender = socks[0].recvfrom(99)
        socks[0].sendto(probe[:8] + b"VERSION 1\r\n", sender)
        return healths(site) == ["ok", "silent"]

    socks[0].settimeout(PATIENCE)
    wait_until(only_the_first_answers, "the second socket's silence")


def test_without_a_controller_icmp_is_heeded_and_no_queue_stays_out(sites):
    site = sites.one_armed(2)
    server, client = site.hosts
    raw = Raw(site, server, client)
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
