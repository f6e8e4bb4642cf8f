"""Real servers, unmodified: memcached, NSD, Unbound and the examples."""

import os
import re

from dns_mock import A, query
from services import Client, add_service, ports_of
from testbed import BUILD, PATIENCE, TOOLS, read_line

MEMCACHED_PORTS = range(11211, 11215)
NSD_PORTS = range(5301, 5305)
TIMERS, RPC_TOOL = BUILD / "weir-timers", TOOLS / "rpc_tool"
ROCKSDB = BUILD / "weir-rocksdb"
ROCKSDB_KEYS = 500

LONG_RECORDS = 8
ZONE = """\
$ORIGIN weir.test.
$TTL 60
@    SOA  ns admin 1 60 60 60 60
@    NS   ns
@    MX   10 www
@    CAA  0 issue "weir.test"
ns   A    198.18.0.1
www  A    198.18.0.80
www  AAAA fd57::80
""" + "".join(f'long TXT "{str(digit) * 200}"\n' for digit in range(LONG_RECORDS))

NSD_CONFIG = """\
server:
    server-count: {count}
{addresses}
    rrl-ratelimit: 0
    username: ""
    database: ""
    pidfile: ""
    zonesdir: "{folder}"
    zonelistfile: "{folder}/zone.list"
    xfrdfile: "{folder}/xfrd.state"
    xfrdir: "{folder}"
remote-control:
    control-enable: no
zone:
    name: weir.test
    zonefile: zone
"""

UNBOUND_CONFIG = """\
server:
    interface: {addr}@{port}
    username: ""
    chroot: ""
    pidfile: ""
    directory: "{folder}"
    use-syslog: no
    {settings}
"""


def run_memcached(bed, server, addr, ports=MEMCACHED_PORTS):
    """With a thread for each port."""
    listen = ",".join(bed.endpoint(addr, port) for port in ports)
    process = server.start("memcached", "-u", "nobody", "-t", len(ports), "-U", ports[0],
                           "-l", listen)
    server.wait_for_port(ports[-1])
    return process


def start_memcached(bed, server, client, ports=MEMCACHED_PORTS):
    """Puts one behind the service 'cache', and returns a client of that."""
    run_memcached(bed, server, server.addr, ports)
    add_service(bed, "cache", "memcached", bed.endpoint(client.box_addr, 11211),
                ports_of(bed, server, ports))
    return Client(client, 11211)


def run_nsd(server, folder, count, addresses, last_port):
    (folder / "zone").write_text(ZONE)
    (folder / "nsd.conf").write_text(
        NSD_CONFIG.format(count=count, addresses=addresses, folder=folder))
    # It forks, and a PID namespace takes its children with it.
    server.start("unshare", "--pid", "--kill-child", "nsd", "-d", "-c", folder / "nsd.conf")
    server.wait_for_port(last_port, "--tcp")


def start_nsd(bed, server, client, folder):
    """A process for each port, behind the service 'names'."""
    addresses = "\n".join(f'    ip-address: {server.addr}@{port} servers="{number}"'
                          for number, port in enumerate(NSD_PORTS, 1))
    run_nsd(server, folder, len(NSD_PORTS), addresses, NSD_PORTS[-1])
    for port in NSD_PORTS:
        sock = server.connect(port, server.addr)
        sock.send(query("www.weir.test", A))
        sock.recv(65536)
    add_service(bed, "names", "dns", bed.endpoint(client.box_addr, 53),
                ports_of(bed, server, NSD_PORTS))


def run_unbound(server, port, folder, settings):
    config = folder / f"unbound-{port}.conf"
    config.write_text(UNBOUND_CONFIG.format(addr=server.addr, port=port, folder=folder,
                                            settings=settings))
    server.start("unbound", "-d", "-c", config)
    server.wait_for_port(port)


def run_example(host, *command, **env):
    """Starts a server of this project's, which says when it is ready."""
    process = host.start(*command, **env)
    assert read_line(process) == "ready"
    return process


def run_rocksdb(host, addr, folder, *words):
    """From port 7000 on."""
    cpus = sorted(os.sched_getaffinity(0))
    return run_example(host, ROCKSDB, "--listen", host.bed.endpoint(addr, 7000), "--keys",
                       ROCKSDB_KEYS, "--cpus", f"{cpus[0]},{cpus[-1]}", *words, TMPDIR=folder)


def stop_example(process):
    """The counts that it prints as it ends."""
    process.terminate()
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and not err, err
    return {name: int(count) for name, count in re.findall(r"(\w+) (\d+)", out)}
