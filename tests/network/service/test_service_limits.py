"""Services at their limits and past them, and beside one that is flooded or stalled."""

import json
import struct

import pytest

from services import Client, Raw, cache_traffic, ports_of, rpc_request, start_memcached
from testbed import BUILD, read_line, wait_until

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
        rows = bed.ask("backend", "list")["backends"]
        return len(rows) == QUEUES and all(row["reply_packets"] for row in rows)

    wait_until(served, "a reply from every queue")
    assert not bed.drops()


@pytest.fixture
def rack(bed):
    server, _ = bed.one_armed(2).attach().serve().hosts
    assert read_line(server.start(BUILD / "weir-timers", queue_range(bed, 0, QUEUES))) == "ready"
    return bed


def test_the_most_services(rack):
    each = QUEUES // SERVICES
    for number in range(SERVICES):
        add_rpc(rack, number)
        rack.weir("backend", "add", f"s{number}", queue_range(rack, number * each, each))
    assert "already 64 services, which is the most" in add_rpc(rack, SERVICES, status=1)
    clients = [Client(rack.hosts[1], 5000 + number) for number in range(SERVICES)]
    call_until_all_queues_served(rack, clients, each)
    wait_until(lambda: [call(client) for client in clients] and
               all(row["cost_us"] for row in rack.ask("type", "list")["types"]), "every cost")

    rack.weir("service", "del", "s63")
    add_rpc(rack, SERVICES)
    rack.weir("backend", "add", f"s{SERVICES}", queue_range(rack, 0, each))
    call(Client(rack.hosts[1], 5000 + SERVICES))
    assert not rack.log()


def test_the_most_queues_groups_and_types(rack):
    add_rpc(rack, 0)
    assert "of the 1024 only 1024 are free" in rack.refusal(
        "backend", "add", "s0", queue_range(rack, 0, QUEUES + 1))
    rack.weir("backend", "add", "s0", queue_range(rack, 0, QUEUES))
    assert "only 0 are free" in rack.refusal("backend", "add", "s0", queue_range(rack, QUEUES, 1))
    client = Client(rack.hosts[1], 5000)
    call_until_all_queues_served(rack, [client], QUEUES)

    def add_group(number, status=0):
        return rack.weir("group", "add", "s0", f"g{number}", "--types", 100 + number,
                         "--queues", queue_range(rack, number, 1), status=status).stderr

    for number in range(1, GROUPS):
        add_group(number)
    assert "already has 16 groups, which is the most" in add_group(GROUPS, status=1)
    for kind in range(TYPES):
        call(client, kind)
    rows = rack.ask("backend", "list")["backends"]
    assert len(rack.ask("type", "list")["types"]) == TYPES
    assert all(rows[number]["types"][str(100 + number)] == 1 for number in range(1, GROUPS))
    rack.weir("service", "del", "s0")
    assert not rack.ask("backend", "list")["backends"] and not rack.log()


def test_the_most_wide_types(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().hosts, add_backend=False)
    bed.weir("service", "del", "raw")
    bed.weir("service", "add", "raw", "--listen", f"{bed.box.addr}:{raw.PORT}",
             "--protocol", "raw", "--type-at", "5:2", "--id-at", "1:4")
    bed.weir("backend", "add", "raw", raw.backend)
    values = range(1000, 1000 + WIDE_TYPES + 1)

    def add_group(named, status=0):
        return bed.weir("group", "add", "raw", "wide", "--types", ",".join(map(str, named)),
                        "--queues", f"{bed.hosts[0].addr}:6001", status=status).stderr

    assert "at most 63 types" in add_group(values, status=1)
    add_group(values[:-1])
    assert [raw.echo(body=struct.pack("!H", value)) for value in values] == [1] * WIDE_TYPES + [0]
    assert [row["type"] for row in bed.ask("type", "list")["types"]] == \
        [*map(str, values[:-1]), "other"]

    bed.weir("group", "del", "raw", "wide")
    add_group([7000])
    assert raw.echo(body=struct.pack("!H", 7000)) == 1
    assert {row["type"]: row["requests"] for row in bed.ask("type", "list")["types"]} == \
        {"7000": 1, "other": len(values)}


def test_a_flooded_and_stalled_service_costs_another_nothing(bed):
    server, client, flooder = bed.port_per_host(3).attach().serve().hosts
    start_memcached(bed, server, client)
    stalled = Raw(bed, server, flooder, queues=1)

    def flood():
        for _ in range(2 * IN_FLIGHT):
            stalled.send(stalled.sent % TYPES)
        return bed.drops()

    def all_counted():
        link, = json.loads(flooder.run("ip", "-j", "-s", "link", "show", "eth0").stdout)
        queue, = bed.ask("backend", "list", "raw")["backends"]
        assert queue["outstanding"] <= IN_FLIGHT and queue["requests"] > 0.9 * IN_FLIGHT
        arrived = stalled.sent - link["stats64"]["tx"]["dropped"]
        return bed.drops() == {"table_full": arrived - queue["requests"]}

    with cache_traffic(client, client.box_addr) as traffic:
        wait_until(flood, "a full table")
        traffic.flow()
        flood()
        wait_until(all_counted, "each request to be counted")
        wait_until(lambda: bed.ask("type", "list", "cache")["types"][0]["cost_us"], "learning")
        bed.weir("backend", "del", "raw", stalled.backend)
    assert sum(row["reply_packets"] for row in bed.ask("backend", "list")["backends"]) == \
        traffic.sent
