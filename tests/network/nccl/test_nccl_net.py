"""The plugin's network between two ranks, with tests/tools/nccl_net_tool.c as NCCL's proxy."""

import pytest

from testbed import TOOLS, Worker, error, finished

TOOL = str(TOOLS / "nccl_net_tool")
SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = 2, 5, 6
THREADS = {"NCCL_SOCKET_NTHREADS": 2, "NCCL_NSOCKS_PERTHREAD": 3}
SHAPES = pytest.mark.parametrize("shape", [{}, THREADS], ids=["one stream", "threads"])
VARIED = "300:1048576:vary"


@pytest.fixture
def hosts(sites):
    return sites.one_armed(2).hosts


@pytest.fixture
def start(nccl):
    return lambda host, **env: Worker(host.start(TOOL, **nccl | env))


def connect(sender, receiver):
    """As with NCCL's own sockets, connecting does not wait for the other end to accept."""
    assert sender.do("connect:link") == receiver.do("accept") == "ok"
    return sender, receiver


def listening(receiver):
    assert receiver.do("listen:link") == "ok"
    return receiver


def transfer(sender, receiver):
    sender.go(f"send:{VARIED}")
    assert "gbit_s" in receiver.do(f"receive:{VARIED}") and "gbit_s" in sender.next()
    finished([sender, receiver])


@pytest.mark.smoke
@SHAPES
def test_messages_of_any_size_come_whole_and_in_order(hosts, start, shape):
    """The receiver's settings choose the streams. Small buffers cut the messages anywhere."""
    ends = connect(start(hosts[0], NCCL_SOCKET_SNDBUF=20000), listening(start(hosts[1], **shape)))
    streams = hosts[0].run("ss", "-Htn", "state", "established").stdout.splitlines()
    assert len(streams) == (7 if shape else 1)
    transfer(*ends)


def test_ipv6(make_bed, start):
    first, second = make_bed(ipv6=True).one_armed(2).hosts
    transfer(*connect(start(first), listening(start(second))))


def test_strangers_are_closed_and_hold_nothing_up(hosts, start):
    receiver = listening(start(hosts[1]))
    port = int(hosts[1].run("ss", "-Hltn").stdout.split()[3].split(":")[1])
    silent = [hosts[0].tcp(hosts[1].addr, port) for _ in range(100)]
    brief, wrong = (hosts[0].tcp(hosts[1].addr, port) for _ in range(2))
    brief.send(b"hi")
    wrong.send(bytes(20))
    ends = connect(start(hosts[0]), receiver)
    assert silent[0].recv(1) == silent[-1].recv(1) == b""
    with pytest.raises(ConnectionResetError):
        wrong.recv(1)
    transfer(*ends)


@SHAPES
def test_a_peer_that_dies_is_an_error(hosts, start, shape):
    sender, receiver = connect(start(hosts[0]), listening(start(hosts[1], **shape)))
    sender.go("send:1000000:1048576")
    assert "gbit_s" in receiver.do("receive:1:1048576")
    sender.end("kill")
    error(receiver.do("receive:1000000:1048576"), REMOTE_ERROR, f"receive from {hosts[0].addr}")
    receiver.finish()


def test_a_message_that_is_too_long_is_an_error(hosts, start):
    sender, receiver = connect(start(hosts[0]), listening(start(hosts[1])))
    sender.do("send:1:101")
    error(receiver.do("receive:1:100"), INVALID_USAGE, "101 bytes where at most 100")


def test_a_peer_that_is_gone_is_tried_as_often_as_nccl_says(hosts, start):
    listening(start(hosts[1])).end("kill")
    sender = start(hosts[0], NCCL_SOCKET_RETRY_CNT=2, NCCL_SOCKET_RETRY_SLEEP_MSEC=1)
    error(sender.do("connect:link"), REMOTE_ERROR, hosts[1].addr, "NCCL_SOCKET_IFNAME")
    assert "TcpAttemptFails 3 " in " ".join(hosts[0].run("nstat", "-asz").stdout.split()) + " "


def test_it_chooses_interfaces_as_nccl_does(bed, nccl):
    host, = bed.one_armed(1).hosts

    def chosen(**env):
        return host.run(TOOL, "devices", **nccl, **{f"NCCL_{k}": v for k, v in env.items()}).stdout

    def add(number, name):
        host.ip(f"link add {name} up type ifb")
        host.add_addr(f"10.9.{number}.1", name)

    for number, name in enumerate(["eth01", "docker0"]):
        add(number, name)
    assert chosen() == chosen(SOCKET_IFNAME="eth") == "ok eth0 eth01\n"
    assert chosen(SOCKET_IFNAME="=eth0") == "ok eth0\n"
    assert chosen(SOCKET_IFNAME="^lo,eth") == chosen(COMM_ID="10.9.1.7:5000") == "ok docker0\n"
    assert chosen(SOCKET_IFNAME="^=eth0,lo,docker") == "ok eth01 docker0\n"
    error(chosen(SOCKET_IFNAME="none"), SYSTEM_ERROR, "NCCL_SOCKET_IFNAME")
    error(chosen(SOCKET_IFNAME="lo", SOCKET_FAMILY="AF_INET6"), SYSTEM_ERROR, "no interface")
    add(2, "ib0")
    assert chosen() == "ok ib0\n"


@pytest.mark.parametrize("state, env, steps_aside", [
    ("4: ACTIVE", {}, True), ("1: DOWN", {}, False), ("4: ACTIVE", {"NCCL_NET": "weir"}, False),
    ("4: ACTIVE", {"NCCL_IB_DISABLE": 1}, False)])
def test_it_steps_aside_for_rdma(hosts, nccl, state, env, steps_aside):
    """The port is made of files, in mounts that only this command sees."""
    line = hosts[0].run("unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs none /dev; mount -t tmpfs none /sys
        mkdir -p /dev/infiniband /sys/class/infiniband/mlx5_0/ports/1
        echo "$1" >/sys/class/infiniband/mlx5_0/ports/1/state
        exec "$0" devices""", TOOL, state, **nccl, **env).stdout
    if steps_aside:
        error(line, SYSTEM_ERROR, "InfiniBand or RoCE", "NCCL_NET=Weir")
    else:
        assert line == "ok eth0\n"
