"""vm-testbed/rack as its users see it. One rack for each kernel serves most of the tests."""

import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from shell import PATIENCE, processes_with, read_until
from weir_testbed import ROOT, wait_until

RACK = ROOT / "vm-testbed/rack"
# Long enough for the first rack to fetch a kernel on a busy machine.
BOOT_LIMIT = 900
GUESTS = ["box", "worker0", "worker1", "server"]

# Each request has a socket of its own, so that they arrive on all of the box's queues.
CLIENT = r"""
import os, socket, struct
host, port = os.environ["CACHE_ADDR"].split(":")

def ask(number, request):
    frame = struct.pack("!HHHH", number, 0, 1, 0)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.settimeout(60)
        sock.connect((host, int(port)))
        sock.send(frame + request)
        reply = sock.recv(65536)
    assert reply[:8] == frame, reply
    return reply[8:]

for n in range(40):
    assert ask(n, b"set k%d 0 0 4\r\n%04d\r\n" % (n, n)) == b"STORED\r\n"
for n in range(40):
    assert ask(n, b"get k%d\r\n" % n) == b"VALUE k%d 0 4\r\n%04d\r\nEND\r\n" % (n, n)
"""


class Rack:
    """The rack command, with all its files under one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.env = dict(os.environ, TMPDIR=str(folder), WEIR_RACK="test", TERM="dumb")

    def call(self, *words, status=0, timeout=PATIENCE):
        result = subprocess.run([RACK, *words], env=self.env, stdin=subprocess.DEVNULL,
                                capture_output=True, errors="surrogateescape", timeout=timeout)
        assert result.returncode == status, result.stdout[-4000:] + result.stderr[-8000:]
        return result

    def run(self, guest, *command):
        return self.call("run", guest, *command).stdout

    @contextlib.contextmanager
    def start(self, *words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE):
        # Tests started in the background inherit an ignored SIGINT, which bash cannot undo.
        with subprocess.Popen(["env", "--default-signal=INT", RACK, *words], env=self.env,
                              stdin=stdin, stdout=stdout, start_new_session=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def processes(self):
        return processes_with(f"{self.folder}/")

    def qemus(self):
        return [pid for pid, name in self.processes().items() if name.startswith("qemu-sys")]

    def leftovers(self):
        return [*self.processes().items(), *self.folder.iterdir()]


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def rack(request, tmp_path_factory):
    rack = Rack(tmp_path_factory.mktemp("rack"))
    try:
        rack.started = rack.call("up", "--kernel", request.param, timeout=BOOT_LIMIT)
        assert rack.run("box", "uname", "-r").startswith(request.param + ".")
        yield rack
    finally:
        rack.call("down")


@pytest.fixture
def no_rack(tmp_path):
    rack = Rack(tmp_path)
    yield rack
    rack.call("down")


def need_taps(rack):
    if "netdev tap" not in rack.started.stdout:
        pytest.skip(re.search("the box gets one queue.*", rack.started.stderr)[0])


def modes(rack):
    status = json.loads(rack.run("box", "weir", "status", "--json"))
    return [(port["name"], port["mode"]) for port in status["interfaces"]]


def test_weir_is_attached_in_native_mode(rack):
    assert modes(rack) == [("eth0", "native")]
    assert re.search(r"eth0\(\d+\) driver", rack.run("box", "bpftool", "net"))


def check_allreduce(rack, *wrapper):
    output = rack.run("workers", *wrapper, "weir", "bench", "allreduce", "-b", "64", "-e", "256K",
                      "-f", "16", "-n", "2", "--timeout", "120s")
    rows = re.findall(r"^ +(\d+) .* (\d+)$", output, re.MULTILINE)
    assert rows == [(size, "0") for size in ("64", "1024", "16384", "262144")]


def test_allreduce(rack):
    check_allreduce(rack)


def test_hosts_add_with_no_box(rack):
    def box_bytes():
        return json.loads(rack.run("box", "weir", "job", "list", "--json"))["jobs"][0]["bytes"]

    first = json.loads(rack.run("worker0", "ip", "-j", "-4", "addr", "show", "eth0"))
    before = box_bytes()
    check_allreduce(rack, "env", "-u", "WEIR_ADDR", "-u", "WEIR_JOB",
                    f"MASTER_ADDR={first[0]['addr_info'][0]['local']}", "weir", "run", "--")
    assert box_bytes() == before
    assert not re.search("eth0|lo\\(", rack.run("workers", "bpftool", "net"))


def test_memcached(rack):
    rack.run("worker0", "/usr/bin/python3", "-IS", "-c", CLIENT)
    assert rack.run("worker1", "ask-cache", "get k7") == "VALUE k7 0 4\n0007\nEND\n"
    queues = json.loads(rack.run("box", "weir", "backend", "list", "--json"))["backends"]
    assert len(queues) == 4 and all(queue["reply_packets"] for queue in queues)


def test_xdp_runs_on_several_queues(rack):
    need_taps(rack)
    assert re.findall(r"Combined:\s+(\d+)", rack.run("box", "ethtool", "-l", "eth0")) == ["4", "4"]
    rack.run("worker0", "bash", "-c",
             'for _ in {1..40}; do echo >"/dev/udp/${CACHE_ADDR/:*/}/9"; done; ask-cache version')
    counts = re.findall(r"rx_?(?:queue_)?\d+_xdp_packets: (\d+)",
                        rack.run("box", "ethtool", "-S", "eth0"))
    assert sum(count != "0" for count in counts) > 1, counts


def test_guests_have_no_way_out(rack):
    for guest in GUESTS:
        links, routes = map(json.loads, rack.run(
            guest, "sh", "-c", "ip -j link; ip -j route show table all").splitlines())
        assert [link["ifname"] for link in links] == ["lo", "eth0"]
        assert not [route for route in routes if "gateway" in route or route["dst"] == "default"]
    assert len(rack.qemus()) == len(GUESTS)
    for pid in rack.qemus():
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        for option, value in zip(words, words[1:]):
            assert option != "-netdev" or re.match(r"tap,|hubport,|stream,.*type=unix,", value)


def test_the_switch_has_no_way_out(rack):
    need_taps(rack)
    for pid in rack.qemus():
        net = Path(f"/proc/{pid}/net")
        assert set(re.findall(r"(\w+):", (net / "dev").read_text())) >= {"switch", *GUESTS}
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert not (net / "route").read_text().splitlines()[1:]
        assert not (net / "if_inet6").exists() or not (net / "if_inet6").read_text()


def test_run_returns_both_streams_and_the_status(rack):
    arguments = ["", "two words", "it's", '"$HOME" \\', "*", "a\nb", "--help", "\udcff"]
    script = r'printf "%s\0" "$PWD" "$@"; echo one >&2; echo two >/dev/stderr; exit 42'
    result = rack.call("run", "server", "bash", "-c", script, "bash", *arguments, status=42)
    assert result.stdout.split("\0")[:-1] == [os.getcwd(), *arguments]
    assert result.stderr == "one\ntwo\n"


def test_run_on_all_workers(rack):
    result = rack.call("run", "workers", "sh", "-c", "echo $RANK/$WORLD_SIZE; exit $RANK", status=1)
    assert sorted(result.stdout.split()) == ["0/2", "1/2"]


def test_commands_run_side_by_side_and_stop_with_ctrl_c(rack):
    script = "echo $$ >/run/sleeper; echo started; exec sleep 1000"
    alive = "kill -0 $(cat /run/sleeper) 2>/dev/null && echo alive; true"
    with rack.start("run", "workers", "sh", "-c", script) as sleepers:
        read_until(sleepers.stdout.fileno(), "started\nstarted\n")
        assert rack.run("workers", "sh", "-c", alive) == "alive\nalive\n"
        os.killpg(sleepers.pid, signal.SIGINT)
        assert sleepers.wait(PATIENCE) == -signal.SIGINT
    wait_until(lambda: not rack.run("workers", "sh", "-c", alive), "the commands to end", PATIENCE)


def test_shell_has_job_control(rack):
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    settings = termios.tcgetattr(terminal)

    def press(keys, answer):
        os.write(keyboard, keys)
        read_until(keyboard, answer)

    with open(keyboard), open(terminal), \
            rack.start("shell", "worker1", stdin=terminal, stdout=terminal) as shell:
        read_until(keyboard, r"worker1.*# ")
        press(b"echo rank $RANK in $(stty size)\r", r"(?s)rank 1 in 31 97.*# ")
        press(b"sh -c 'echo $((6 * 7))!; exec sleep 1000'\r", r"42!")
        press(b"\x1a", r"(?s)Stopped.*# ")
        press(b"kill -9 %1; while kill -0 %1; do sleep 0.1; done; exit 7\r", r"exit")
        assert shell.wait(PATIENCE) == 7
        assert termios.tcgetattr(terminal) == settings


def test_mistakes_leave_the_rack_alone(rack):
    assert "up already" in rack.call("up", status=125).stderr
    assert " ".join(GUESTS) in rack.call("run", "worker2", "true", status=2).stderr
    assert "nonesuch" in rack.call("run", "box", "nonesuch", status=127).stderr


# The next four take the rack apart, so they stay last among those that share it.
def test_virtio_gets_tc_once_there_is_no_service(rack):
    rack.run("box", "sh", "-c", "weir service del cache && weir attach eth0 --mode auto")
    assert modes(rack) == [("eth0", "tc")]
    assert "driver" not in rack.run("box", "bpftool", "net")
    check_allreduce(rack)


def test_no_kernel_warning_even_on_detach(rack):
    rack.run("box", "weir", "detach", "--all")
    rows = [line.split(None, 3) for line in rack.call("status").stdout.splitlines()[2:]]
    consoles = "".join(rack.call("console", guest).stdout for guest in GUESTS)
    assert [(row[0], *row[2:]) for row in rows] == \
        [(guest, "running", "clean") for guest in GUESTS], consoles


def test_a_guest_that_dies_is_reported(rack):
    result = rack.call("run", "server", "sh", "-c", "echo c >/proc/sysrq-trigger", status=125)
    assert "Kernel panic" in result.stderr
    assert re.search(r"server .* stopped +warning", rack.call("status", status=1).stdout)
    assert "not running" in rack.call("run", "server", "true", status=125).stderr


def test_down_leaves_nothing(rack):
    rack.call("down")
    assert not rack.leftovers()
    assert "no rack is up" in rack.call("status", status=1).stderr


def test_demo_over_unix_sockets(no_rack):
    result = no_rack.call("demo", "--netdev", "socket", "--workers", "1", timeout=BOOT_LIMIT)
    assert re.search(r"^  262144 .* 0$", result.stdout, re.MULTILINE)
    assert "VALUE greeting 0 5\nhello\n" in result.stdout and " native " in result.stdout
    assert not no_rack.leftovers()


def test_demo_on_another_card_with_jumbo_frames(no_rack):
    result = no_rack.call("demo", "--nic", "igb", "--mtu", "9000", "--workers", "1",
                          timeout=BOOT_LIMIT)
    assert re.search(r"^  262144 .* 0$", result.stdout, re.MULTILINE)
    assert "VALUE greeting 0 5\nhello\n" in result.stdout
    assert re.search(r"eth0 +generic .* 9000 ", result.stdout)
    assert not no_rack.leftovers()


def test_failed_up_names_the_guest_and_leaves_nothing(no_rack, tmp_path_factory):
    kernel = tmp_path_factory.mktemp("kernel") / "vmlinuz"
    kernel.write_text("not a kernel\n")
    error = no_rack.call("up", "--kernel", kernel, status=125).stderr
    assert "QEMU's messages" in error and re.search(f"({'|'.join(GUESTS)}) failed to start", error)
    assert not no_rack.leftovers()


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_up_leaves_nothing(no_rack, interruption):
    with no_rack.start("up", "--workers", "1") as up:
        wait_until(no_rack.qemus, "a guest", BOOT_LIMIT)
        os.killpg(up.pid, interruption)
        assert up.wait(PATIENCE) == -interruption
    wait_until(lambda: not no_rack.leftovers(), "the rack to go", PATIENCE)


def test_down_spares_a_process_that_took_over_an_id(no_rack):
    folder = no_rack.folder / f"weir-rack-{os.getuid()}-test"
    folder.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (folder / "process").write_text(f"{bystander.pid} 1\n")
        no_rack.call("down")
        assert bystander.poll() is None and not folder.exists()


@pytest.mark.parametrize("arguments, named", [
    ("", "give a command"),
    ("reboot", "reboot"),
    ("up --workers 0", "--workers"),
    ("up --cpus", "--cpus"),
    ("up --kernel=5.4", "5.4"),
    ("up --netdev user", "user"),
    ("up --nic igb,e1000e", "igb,e1000e"),
    ("up now", "now"),
    ("down --name ../other", "../other"),
    ("down --workers 2", "--workers"),
    ("run box", "a command"),
    ("shell box", "terminal"),
])
def test_bad_usage(no_rack, arguments, named):
    assert named in no_rack.call(*arguments.split(), status=2).stderr
    assert not no_rack.leftovers()


def test_help(no_rack):
    for words in (["--help"], ["up", "--help"], ["run", "-h"]):
        assert "--workers N" in no_rack.call(*words).stdout
