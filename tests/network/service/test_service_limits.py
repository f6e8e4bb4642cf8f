"""Services at their limits and past them, and beside one that is flooded or stalled."""

import json
import struct

import pytest

from servers import TIMERS, run_example, start_memcached
from services import Client, Raw, ports_of, rpc_request
from testbed import wait_until
from traffic import cache_traffic

SERVICES, QUEUES, GROUPS, TYPES, WIDE_TYPES, IN_FLIGHT = 64, 1024, 16, 256, 63, 4096
FIRST_PORT = 7000


def queue_range(bed, first, count):
    return ports_of(bed, bed.hosts[0], range(FIRST_PORT + first, FIRST_PORT + first + count))


def add_rpc(bed, number, *words, status=0):
    return bed.weir("service", "add", f"s{number}", "--protocol", "weir", "--listen",
                    f"{bed.box.addr}:{5000 + number}", *words, status=status).stderr


def call(client, kind=1):
    client.next_id += 1
    client.sock.send(rpc_request(kind, client.next_id, struct.pack("!Q", 1)))
    assert client.sock.recv(99)[4:8] == struct.pack("!I", client.next_id)


def call_until_all_queues_served(bed, clients, each):
    def served():
        for client in clients:
            for _ in range(each):
                call(client)
        rows = bed.list("backend")
        return len(rows) == QUEUES and all(row["reply_packets"] for row in rows)

    wait_until(served, "a reply from every queue")
    assert not bed.drops()


@pytest.fixture
def site(sites):
    site = sites.one_armed(2).serve()
    run_example(site.hosts[0], TIMERS, queue_range(site, 0, QUEUES))
    return site


@pytest.mark.long
def test_the_most_services(site):
    each = QUEUES // SERVICES
    for number in range(SERVICES):
        add_rpc(site, number)
        site.weir("backend", "add", f"s{number}", queue_range(site, number * each, each))
    assert "already 64 services, which is the most" in add_rpc(site, SERVICES, status=1)
    clients = [Client(site.hosts[1], 5000 + number) for number in range(SERVICES)]
    call_until_all_queues_served(site, clients, each)
    wait_until(lambda: [call(client) for client in clients] and
               all(row["cost_us"] for row in site.list("type")), "every cost")

    site.weir("service", "del", "s63")
    add_rpc(site, SERVICES)
    site.weir("backend", "add", f"s{SERVICES}", queue_range(site, 0, each))
    call(Client(site.hosts[1], 5000 + SERVICES))
    assert not site.log()


def test_the_most_queues_groups_and_types(site):
    add_rpc(site, 0)
    assert "of the 1024 only 1024 are free" in site.refusal(
        "backend", "add", "s0", queue_range(site, 0, QUEUES + 1))
    site.weir("backend", "add", "s0", queue_range(site, 0, QUEUES))
    assert "only 0 are free" in site.refusal("backend", "add", "s0", queue_range(site, QUEUES, 1))
    client = Client(site.hosts[1], 5000)
    call_until_all_queues_served(site, [client], QUEUES)

    def add_group(number, status=0):
        return site.weir("group", "add", "s0", f"g{number}", "--types", 100 + number,
                         "--queues", queue_range(site, number, 1), status=status).stderr

    for number in range(1, GROUPS):
        add_group(number)
    assert "already has 16 groups, which is the most" in add_group(GROUPS, status=1)
    for kind in range(TYPES):
        call(client, kind)
    rows = site.list("backend")
    assert len(site.list("type")) == TYPES
    assert all(rows[number]["types"][str(100 + number)] == 1 for number in range(1, GROUPS))
    site.weir("service", "del", "s0")
    assert not site.list("backend") and not site.log()


def test_the_most_wide_types(sites):
    site = sites.one_armed(2)
    raw = Raw(site, *site.hosts, protocol=("raw", "--type-at", "5:2", "--id-at", "1:4"))
    values = range(1000, 1000 + WIDE_TYPES + 1)

    def add_group(named, status=0):
        return site.weir("group", "add", "raw", "wide", "--types", ",".join(map(str, named)),
                         "--queues", f"{site.hosts[0].addr}:6001", status=status).stderr

    assert "at most 63 types" in add_group(values, status=1)
    add_group(values[:-1])
    assert [raw.echo(body=struct.pack("!H", value)) for value in values] == [1] * WIDE_TYPES + [0]
    assert [row["type"] for row in site.list("type")] == [*map(str, values[:-1]), "other"]

    site.weir("group", "del", "raw", "wide")
    add_group([7000])
    assert raw.echo(body=struct.pack("!H", 7000)) == 1
    assert {row["type"]: row["requests"] for row in site.list("type")} == \
        {"7000": 1, "other": len(values)}


def test_a_flooded_and_stalled_service_costs_another_nothing(sites):
    site = sites.port_per_host(3)
    server, client, flooder = site.serve().hosts
    start_memcached(site, server, client)
    stalled = Raw(site, server, flooder, queues=1)

    def flood():
        for _ in range(2 * IN_FLIGHT):
            stalled.send(stalled.sent % TYPES)
        return site.drops()

    def all_counted():
        link, = json.loads(flooder.run("ip", "-j", "-s", "link", "show", "eth0").stdout)
        queue, = site.list("backend", "raw")
        assert queue["outstanding"] <= IN_FLIGHT and queue["requests"] > 0.9 * IN_FLIGHT
        arrived = stalled.sent - link["stats64"]["tx"]["dropped"]
        return site.drops() == {"table_full": arrived - queue["requests"]}

    with cache_traffic(client, client.box_addr) as traffic:
        wait_until(flood, "a full table")
        traffic.flow()
        flood()
        wait_until(all_counted, "each request to be counted")
        wait_until(lambda: site.list("type", "cache")[0]["cost_us"], "learning")
        site.weir("backend", "del", "raw", stalled.backend)
    assert sum(row["reply_packets"] for row in site.list("backend")) == traffic.sent
