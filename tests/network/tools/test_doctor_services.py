"""weir doctor on services that cannot answer: on an idle box, and with no controller."""

import signal

import pytest

from dns_mock import NOERROR, SERVFAIL, Asker, Resolver, healthy
from findings import Doctor
from servers import run_memcached
from services import Raw, add_service
from testbed import chain


@pytest.fixture
def site(sites):
    return sites.one_armed(2)


@pytest.fixture
def doctor(site):
    return Doctor(site.box)


def test_no_queue_and_all_drained(site, doctor):
    raw = Raw(site, *site.hosts, add_backend=False)
    doctor.cure("service", "failure", "it has no backend", ADDR=site.hosts[0].addr, PORT=6000)
    doctor.find("service", "ok", "'raw' can answer")
    site.weir("backend", "drain", "raw", f"{site.hosts[0].addr}:{raw.ports[0]}")
    doctor.find("service", "failure", "all are drained")


def test_a_memcached_that_hangs_and_then_dies(site, doctor):
    server = site.hosts[0]
    queue = f"{server.addr}:11211"
    memcached = run_memcached(site, server, server.addr, [11211])
    add_service(site, "cache", "memcached", f"{site.box.addr}:11211", f"{queue}-11212")
    doctor.cure("service", "warning", f"{server.addr}:11212 of the service 'cache' is refusing")
    memcached.send_signal(signal.SIGSTOP)
    doctor.find("service", "failure", f"{queue} is silent")
    memcached.kill()
    memcached.wait()
    doctor.find("service", "failure", f"{queue} is refusing")


def test_a_firewall_that_drops_probes_is_suspected(sites):
    site = sites.port_per_host(1)
    box, = site.boxes
    addr = site.hosts[0].box_addr
    run_memcached(site, box, addr, [11211, 11212])
    add_service(box, "cache", "memcached", f"{addr}:11211", f"{addr}:11211-11212")
    box.nft(chain("ct state established accept; udp dport 11211 accept", policy="drop"))
    Doctor(box).find("service", "warning", "firewall accept lo")
    box.nft("insert rule inet wall at_input iif lo accept")
    Doctor(box).find("service", "ok", "'cache' can answer")


def test_more_closed_raw_ports_than_a_host_reports_at_once(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().hosts, queues=16)
    for sock in raw.queues:
        sock.close()
    Doctor(bed.box).find("service", "failure", "like 15 more, is refusing")


def test_resolvers_that_fail(site, doctor):
    server = Resolver(site.hosts[0], 5301, healthy, probe_answer=(0, SERVFAIL))
    add_service(site, "names", "dns", f"{site.box.addr}:53", server.name)
    doctor.find("service", "failure", f"{server.name} is failing")


def test_failures_count_only_if_the_resolver_cannot_look_up_the_root_either(site, doctor):
    server = Resolver(site.hosts[0], 5301, lambda label: (0, SERVFAIL if label else NOERROR))
    add_service(site, "names", "dns", f"{site.box.addr}:53", server.name)
    assert Asker(site.hosts[1]).tally(10) == {SERVFAIL: 10}
    doctor.find("service", "ok")
    server.answer = lambda _: (0, SERVFAIL)
    doctor.find("service", "failure", f"{server.name} is failing")


def test_an_unresolved_server(site, doctor):
    add_service(site, "names", "dns", f"{site.box.addr}:53", f"{site.address(0, 77)}:53")
    doctor.find("service", "failure", "is unresolved")


def test_an_absent_address(site, doctor):
    server, addr = Resolver(site.hosts[0], 5301, healthy), site.address(0, 100)
    site.box.ip(f"addr add {addr} dev port0")
    add_service(site, "names", "dns", f"{addr}:53", server.name)
    site.box.ip(f"addr del {addr}/32 dev port0")
    doctor.cure("service", "failure", f"{addr} is absent", IFACE="port0")


def test_a_service_that_needs_the_controller(bed):
    server = Resolver(bed.one_armed(1).attach().hosts[0], 5301, healthy)
    add_service(bed, "names", "dns", f"{bed.box.addr}:53", server.name, "--client-address", "proxy")
    assert "cannot answer without 'weir serve'" in bed.weir("status").stderr
    Doctor(bed.box).cure("service", "failure", "cannot answer without 'weir serve'")
