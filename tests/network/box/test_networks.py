"""Both jobs on the networks that users have."""

import contextlib
import errno
import socket

import pytest

from boxes import has_no_filters, take_filters_off
from servers import start_memcached
from services import Raw
from testbed import Host, agreed, wait_until
from traffic import BOTH_JOBS_STEPS, both_jobs
from workers import ROUTINE_DROPS

UDP_SEGMENT = 103


def behind_a_router(bed, count, narrow_mtu=None):
    """One-armed, with a subnet for each host beyond a router."""
    router = Host(bed, "router")
    everything = "fd57::/16" if bed.family == socket.AF_INET6 else "198.18.0.0/16"
    router.sysctl("ipv4/ip_forward", 1)
    router.sysctl("ipv6/conf/all/forwarding", 1)
    bed.box.add_addr(bed.address(0, 254), bed.box.plug(router, "box"))
    router.add_addr(bed.address(0, 1), "box")
    bed.box.ip(f"route add {everything} via {bed.address(0, 1)}")
    for net in range(1, count + 1):
        host = bed.new_host(bed.address(net, 1), bed.address(0, 254))
        bed.cable(host, "eth0", router, host.name)
        router.add_addr(bed.address(net, 254), host.name)
        host.add_addr(host.addr, "eth0")
        host.ip(f"route add {everything} via {bed.address(net, 254)}")
    if narrow_mtu:
        router.ip(f"route replace {bed.hosts[0].addr} dev host0 mtu lock {narrow_mtu}")
        for error_type in "icmp type destination-unreachable", "icmpv6 type packet-too-big":
            router.drop(error_type, "output")
    bed.router = router
    return bed


@pytest.mark.guest_wide
def test_ipv6(sites, wiring):
    site = sites(wiring, 2, ipv6=True)
    both_jobs(site, payload=1280)
    cache = start_memcached(site, *site.hosts)
    assert cache.ask(b"set k 0 0 1\r\nv\r\n") == b"STORED\r\n"


@pytest.mark.parametrize("ipv6", [False, True])
def test_behind_a_router(make_bed, ipv6):
    both_jobs(behind_a_router(make_bed(ipv6=ipv6), 3).attach())


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_path_narrower_than_its_interfaces(make_bed, ipv6):
    both_jobs(behind_a_router(make_bed(ipv6=ipv6), 2, narrow_mtu=1300).attach(), payload=1152)


@pytest.mark.guest_wide
def test_workers_and_clients_behind_nat(bed):
    behind_a_router(bed, 3).router.nft(f"""table ip nat {{ chain out {{
        type nat hook postrouting priority 100
        ip saddr != {bed.hosts[0].addr} oif box masquerade random; }}; }}""")
    bed.box.ip("route del 198.18.0.0/16", f"route add {bed.hosts[0].addr} via {bed.address(0, 1)}")
    both_jobs(bed.attach())


def test_the_box_as_a_bridge(bed):
    bed.box.ip("link add br0 up type bridge")
    bed.box.add_addr(bed.address(0, 254), "br0")
    for number in range(1, 4):
        host = bed.new_host(bed.address(0, number), bed.address(0, 254))
        bed.box.ip(f"link set {bed.box.plug(host, 'eth0')} master br0")
        host.add_addr(host.addr, "eth0")
    both_jobs(bed.attach())
    bed.hosts[0].run("ping", "-c", 1, bed.hosts[1].addr)


def test_one_address_on_loopback_for_all_ports(bed):
    bed.port_per_host(3).box.ip("addr add 198.18.99.1/32 dev lo")
    for host in bed.hosts:
        host.ip(f"route add 198.18.99.1 via {host.box_addr}")
        host.box_addr = "198.18.99.1"
    both_jobs(bed.attach())


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_generic_mode(make_bed, wiring, ipv6):
    bed = wiring(make_bed(ipv6=ipv6), 2, gro=False).attach("--mode", "generic")
    if wiring.__name__ == "one_armed":
        # The switch must then finish whatever checksum is marked as unfinished.
        for host in bed.hosts:
            bed.switch.run("ethtool", "-K", host.name, "tx", "off")
    both_jobs(bed)


def test_native_and_generic_ports_together(bed):
    bed.port_per_host(2).weir("attach", "port0", "--mode", "native")
    bed.weir("attach", "port1", "--mode", "generic")
    both_jobs(bed)
    bed.weir("detach", "port1")
    assert bed.ask("status")["interfaces"][0]["sends_by"] == "xdp"
    bed.stop_controller()
    assert has_no_filters(bed.box)


@pytest.mark.guest_wide
def test_veth_peers_with_default_offloads(bed, wiring):
    result = wiring(bed, 2, gro=False).ask("attach", *bed.ports, "--mode", "native")
    assert "gro on" in result["notes"][0]
    assert (result["interfaces"][0]["mode"], result["interfaces"][0]["sends_by"]) == \
        ("native", "tc")
    both_jobs(bed)


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_mtu_9000(make_bed, wiring, ipv6):
    bed = wiring(make_bed(mtu=9000, ipv6=ipv6), 2).attach()
    both_jobs(bed, payload=8832).echo(body=bytes(range(251)) * 35)


def test_ip_options(sites):
    site = sites.one_armed(2)
    raw = Raw(site, *site.hosts)
    for sock in [raw.sock, *raw.queues]:
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b"\x07\x27\x04" + bytes(37))
    raw.echo()
    # Every socket that the worker opens gets them too.
    workers = site.serve().add_job(2).workers(2, *BOTH_JOBS_STEPS, IP_OPTIONS=1)
    agreed(workers)
    assert set(site.drops()) <= ROUTINE_DROPS


@pytest.mark.parametrize("ipv6", [False, True])
def test_with_no_controller_fragments_are_counted_and_never_forwarded(sites, ipv6):
    site = sites.one_armed(2, ipv6=ipv6)
    raw = Raw(site, *site.hosts)
    raw.echo()
    raw.send(body=bytes(4000))
    raw.echo()
    wait_until(lambda: site.drops() == {"no_controller": 1}, "the drop")
    assert sum(row["requests"] for row in site.list("backend")) == 2


def test_an_unresolved_server_is_taken_into_use_when_it_answers(bed):
    server, client = bed.one_armed(2).attach().serve().hosts
    raw = Raw(bed, server, client, add_backend=False)
    server.ip("link set eth0 arp off")
    result = bed.ask("backend", "add", "raw", raw.backend)
    assert "does not answer ARP" in result["notes"][0]
    assert {row["state"] for row in result["backends"]} == {"unresolved"}
    raw.send()
    wait_until(lambda: bed.drops() == {"no_queue": 1}, "the drop")
    server.ip("link set eth0 arp on")
    wait_until(raw.works, "the server")


def test_adding_a_server_again_resolves_it_again(bed):
    server, client = bed.one_armed(2).attach().hosts
    raw = Raw(bed, server, client, add_backend=False)
    server.ip("link set eth0 arp off")
    bed.weir("backend", "add", "raw", raw.backend)
    server.ip("link set eth0 arp on")
    wait_until(lambda: "notes" not in bed.ask("backend", "add", "raw", raw.backend), "ARP")
    raw.echo()


@pytest.mark.guest_wide
@pytest.mark.parametrize("mode", ["native", "generic"])
def test_with_no_controller_what_exceeds_the_next_mtu_is_counted(make_bed, mode):
    bed = make_bed(mtu=3000).port_per_host(2).attach("--mode", mode)
    raw = Raw(bed, *bed.hosts)
    bed.box.ip("link set port0 mtu 1500")
    raw.send(body=bytes(1468))
    raw.echo(body=bytes(1467))
    wait_until(lambda: bed.drops() == {"too_big": 1}, "the drop")


@pytest.mark.guest_wide
@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_segmented_send_is_split_or_counted(sites, mode):
    site = sites.port_per_host(2, mode=mode)
    raw = Raw(site, *site.hosts)
    raw.sock.sendmsg([b"\0one!\0two!"], [(socket.SOL_UDP, UDP_SEGMENT, b"\5\0")])
    if mode == "native":
        for taken in raw.take(), raw.take():
            raw.reply(taken)
        assert {raw.sock.recv(99), raw.sock.recv(99)} == {b"\0one!", b"\0two!"}
    else:
        wait_until(lambda: site.drops() == {"unsplit": 1}, "the drop")
    raw.echo()


def test_a_lost_relay_filter_is_reported_and_put_back(bed):
    raw = Raw(bed, *bed.one_armed(2).attach("--mode", "generic").hosts)
    take_filters_off(bed.box, "port0")
    assert "filter is gone" in bed.ask("status")["notes"][0]
    assert "notes" not in bed.serve().ask("status")
    raw.echo()


def test_a_service_follows_its_address(bed):
    server, client = bed.one_armed(2).attach().serve().hosts
    client.box_addr = "198.18.0.99"
    bed.box.ip("addr add 198.18.0.99/32 dev port0")
    raw = Raw(bed, server, client)
    raw.echo()
    for change, address in [("del", "absent"), ("add", "present")]:
        bed.box.ip(f"addr {change} 198.18.0.99/32 dev port0")
        wait_until(lambda: bed.ask("status")["services"][0]["address"] == address, address)
        assert change == "add" or not raw.works()
    wait_until(raw.works, "the service")


@contextlib.contextmanager
def both_jobs_survive(bed):
    """What the block does happens in mid-job, and both jobs then go on."""
    raw = Raw(bed, *bed.hosts)
    workers = bed.serve().add_job(2).workers(2, "f32:sum:50000", "read", "f32:sum:50000")
    for worker in workers:
        assert worker.next() == "ok 0" and worker.next().startswith("ok")
    raw.echo()
    workers[0].go()
    yield
    workers[1].go()
    agreed(workers)
    wait_until(raw.works, "the service")


@pytest.mark.parametrize("ipv6", [False, True])
def test_neighbours_change_their_macs(make_bed, ipv6):
    bed = make_bed(ipv6=ipv6).one_armed(2).attach()
    with both_jobs_survive(bed):
        for number, host in enumerate(bed.hosts):
            host.ip(f"link set eth0 address 02:00:00:00:77:0{number}")


def test_a_server_changes_its_mac_silently(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().serve().hosts)
    raw.echo()
    bed.hosts[0].ip("link set eth0 address 02:00:00:00:77:77")
    wait_until(raw.works, "the service")


@pytest.mark.guest_wide
def test_interfaces_go_down_and_up(bed, wiring):
    with both_jobs_survive(wiring(bed, 2).attach()):
        bed.box.ip("link set port0 down")
        bed.hosts[1].ip("link set eth0 down")
        assert bed.ask("status")["interfaces"][0]["link"] == "down"
        bed.box.ip("link set port0 up")
        bed.hosts[1].ip("link set eth0 up")


def test_a_job_cannot_mix_ip_versions(sites):
    site = sites.one_armed(1)
    host, = site.serve().add_job(2).hosts
    host.add_addr("fd57::1", "eth0")
    site.box.add_addr("fd57::254", "port0")
    site.worker(0, 2)
    wait_until(lambda: site.box.job()["state"] == "joining", "the join")
    line, = site.worker(1, 2, WEIR_ADDR="[fd57::254]", JOIN_TIMEOUT_MS=2500).finish(1)
    assert line.startswith(f"error {errno.EAFNOSUPPORT}") and "other IP version" in line
