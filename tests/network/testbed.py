"""Hosts in network namespaces, wired to boxes that run the real weir. Nothing has a route out."""

import contextlib
import ctypes
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("WEIR_BUILD", "build")
WEIR = str(BUILD / "weir")
TOOLS = BUILD / os.environ.get("WEIR_TOOLS", "tests/tools")
WORKER = str(TOOLS / "worker_tool")
COLLECTIVES_TOOL = str(TOOLS / "collectives_tool")
STRAGGLERS_TOOL = str(TOOLS / "stragglers_tool")
CROWD_TOOL = str(TOOLS / "crowd_tool")
IN_GUEST = bool(os.environ.get("WEIR_GUEST"))
# Seconds after which anything counts as hung.
PATIENCE = 90 if IN_GUEST else 60
KEY = "open sesame"

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000
SO_RCVBUFFORCE = 33
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def isolate_mounts():
    """Keeps the tests' BPF file systems from the machine's, and ends them with this process."""
    checked(libc.unshare(CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def read_line(process):
    """The next line of a process's output. Reads no further, so select stays truthful."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], PATIENCE)[0], "no output in time"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, f"the process ended early, after {line!r}"
        line += byte
    return line.decode().rstrip()


class Host:
    """A network namespace, which lives as long as the process that holds it."""

    def __init__(self, bed, name):
        self.bed, self.name = bed, name
        self.holder = bed.start(["unshare", "--net", "sh", "-c", "echo; exec cat"])
        read_line(self.holder)
        self.netns = f"/proc/{self.holder.pid}/ns/net"
        self.addr = self.box_addr = None
        self.env = {}
        self.sysctl("ipv6/conf/default/accept_dad", 0)
        self.ip("link set lo up")

    @contextlib.contextmanager
    def entered(self):
        with open("/proc/thread-self/ns/net") as home, open(self.netns) as there:
            checked(libc.setns(there.fileno(), CLONE_NEWNET))
            try:
                yield
            finally:
                checked(libc.setns(home.fileno(), CLONE_NEWNET))

    def start(self, *command, **env):
        with self.entered():
            return self.bed.start(command, **{**self.env, **env})

    def run(self, *command, status=0, text=None, **env):
        process = self.start(*command, **env)
        out, err = process.communicate(text, timeout=PATIENCE)
        assert status is None or process.returncode == status, f"{command}: {out}{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def ip(self, *lines):
        self.run("ip", "-batch", "-", text="\n".join(lines) + "\n")

    def add_addr(self, addr, device):
        self.ip(f"addr add {addr}/{64 if ':' in addr else 24} dev {device}")

    def nft(self, rules):
        self.run("nft", "-f", "-", text=rules + "\n")

    def sysctl(self, name, value):
        with self.entered():
            Path("/proc/sys/net", name).write_text(str(value))

    def lose(self, percent):
        """Drops that share of the aggregation packets, or batches of them, each way."""
        self.nft(f"""table inet lossy {{
            chain in {{ type filter hook input priority 0
                        udp sport 9347 numgen random mod 100 < {percent} drop; }}
            chain out {{ type filter hook output priority 0
                         udp dport 9347 numgen random mod 100 < {percent} drop; }}
        }}""")

    def udp(self, port=0):
        with self.entered():
            sock = socket.socket(self.bed.family, socket.SOCK_DGRAM)
        self.bed.stack.callback(sock.close)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
        # memcached answers each key in a datagram of its own, which on 6.1 is charged a page.
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
        sock.bind(("", port))
        sock.settimeout(PATIENCE)
        return sock


class Box(Host):
    """A host that runs Weir, with a state of its own."""

    def __init__(self, bed, name, pin_dir):
        super().__init__(bed, name)
        self.pin_dir = self.env["WEIR_PIN_DIR"] = pin_dir
        self.ports = []
        self.controller, self.logged = None, ""
        self.parent = self.parent_addr = None

    def plug(self, peer, peer_device, gro=True):
        port = f"port{len(self.ports)}"
        self.bed.cable(self, port, peer, peer_device)
        if gro:
            peer.run("ethtool", "-K", peer_device, "gro", "on")
        if gro and self.bed.merge:
            self.run("ethtool", "-K", port, "gro", "on")
        self.ports.append(port)
        return port

    def weir(self, *words, status=0):
        return self.run(WEIR, *words, status=status)

    def ask(self, *words):
        return json.loads(self.weir(*words, "--json").stdout)

    def job(self):
        return self.ask("job", "list")["jobs"][0]

    def packets(self, kind):
        return self.ask("status")["packets"][kind]

    def wait_for_rank(self, rank):
        wait_until(lambda: (job := self.job())["members"] and rank not in job["absent"],
                   f"rank {rank} to join")

    def wait_for_signals(self, count):
        """Lets a job stall for as long as that many polls and heartbeats take."""
        goal = self.packets("signals") + count
        wait_until(lambda: self.packets("signals") >= goal, f"{count} signals")

    def drops(self):
        return {name: count for name, count in self.ask("status")["drops"].items() if count}

    def serve(self, *words):
        self.controller = self.start(WEIR, "serve", *words)
        while "ready" not in read_line(self.controller):
            pass

    def log(self):
        """All that the controller has printed since it was ready."""
        while select.select([self.controller.stdout], [], [], 0)[0]:
            self.logged += read_line(self.controller) + "\n"
        return self.logged

    def stop_controller(self):
        self.controller.send_signal(signal.SIGTERM)
        _, err = self.controller.communicate(timeout=PATIENCE)
        assert self.controller.returncode == 0 and not err, err

    def add_job(self, ranks, *words, name="job", key=KEY):
        if self.parent:
            words += ("--parent", self.bed.endpoint(self.parent_addr, 9347))
        self.weir("job", "add", name, "--ranks", ranks, "--key", key, *words)


class Worker:
    """A running worker_tool, or another tool that answers each step with a line."""

    def __init__(self, process):
        self.process = process

    def next(self):
        return read_line(self.process)

    def stop(self):
        """Its threads go on for a moment after the signal is sent, so this waits for them."""
        self.process.send_signal(signal.SIGSTOP)
        tasks = Path(f"/proc/{self.process.pid}/task")
        wait_until(lambda: all("State:\tT" in path.read_text() for path in tasks.glob("*/status")),
                   "the worker to stop")

    def go(self, step=""):
        assert self.process.poll() is None, (self.process.returncode, self.process.communicate())
        self.process.stdin.write(step + "\n")
        self.process.stdin.flush()

    def do(self, step):
        self.go(step)
        return self.next()

    def end(self, fate):
        """Has a rank that reads its steps get killed, close or abort."""
        if fate == "kill":
            self.process.kill()
            self.process.wait()
        elif fate == "close":
            self.finish()
        else:
            self.do("abort-in:0")

    def finish(self, status=0):
        out, err = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status and not err, out + err
        return out.splitlines()


class Testbed:
    """Where it has several boxes, commands that set up go to all, and questions to the first."""

    __test__ = False

    def __init__(self, ipv6=False, mtu=1500, merge=True):
        self.family = socket.AF_INET6 if ipv6 else socket.AF_INET
        self.mtu, self.merge = mtu, merge
        self.stack = contextlib.ExitStack()
        self.bpffs = self.stack.enter_context(tempfile.TemporaryDirectory())
        subprocess.run(["mount", "-t", "bpf", "bpf", self.bpffs], check=True)
        self.stack.callback(subprocess.run, ["umount", self.bpffs], check=True)
        self.pin_dir = Path(self.bpffs, "weir")
        self.env = {key: value for key, value in os.environ.items() if key[:5] != "WEIR_"}
        self.env.update(WEIR_PIN_DIR=str(self.pin_dir), LIBXDP_BPFFS=self.bpffs)
        self.env["PATH"] += ":/usr/sbin:/sbin"
        self.box = Box(self, "box", self.pin_dir)
        self.boxes, self.hosts, self.ports = [self.box], [], self.box.ports
        self.subnets = itertools.count(1)

    def close(self):
        self.stack.close()

    @contextlib.contextmanager
    def lent(self):
        """For tests that share a testbed: the block's processes and jobs end with it."""
        lasting = self.stack
        try:
            with contextlib.ExitStack() as self.stack:
                yield self
        finally:
            self.stack = lasting
            for box in self.boxes:
                for job in box.ask("job", "list")["jobs"]:
                    box.weir("job", "del", job["name"])

    def start(self, command, **env):
        pipe = subprocess.PIPE
        env = {**self.env, **{key: str(value) for key, value in env.items()}}
        process = subprocess.Popen([str(word) for word in command], text=True, env=env,
                                   stdin=pipe, stdout=pipe, stderr=pipe)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def address(self, net, host):
        return f"fd57:{net}::{host}" if self.family == socket.AF_INET6 else f"198.18.{net}.{host}"

    def endpoint(self, addr, port):
        return f"[{addr}]:{port}" if self.family == socket.AF_INET6 else f"{addr}:{port}"

    def cable(self, host, device, peer, peer_device):
        host.ip(f"link add {device} mtu {self.mtu} up type veth "
                f"peer name {peer_device} mtu {self.mtu} netns {peer.holder.pid}")
        peer.ip(f"link set {peer_device} up")

    def plug_box(self, peer, peer_device, gro=True):
        return self.box.plug(peer, peer_device, gro)

    def new_box(self):
        name = f"box{len(self.boxes)}"
        self.boxes.append(Box(self, name, Path(self.bpffs, name)))
        return self.boxes[-1]

    def new_host(self, addr, box_addr):
        host = Host(self, f"host{len(self.hosts)}")
        host.addr, host.box_addr = addr, box_addr
        self.hosts.append(host)
        return host

    def port_per_host(self, count, gro=True, box=None):
        """Each host has its own subnet, and no route to any other."""
        box = box or self.box
        for net in itertools.islice(self.subnets, count):
            host = self.new_host(self.address(net, 1), self.address(net, 254))
            box.add_addr(host.box_addr, box.plug(host, "eth0", gro))
            host.add_addr(host.addr, "eth0")
        return self

    def new_rack(self, parent, hosts):
        """A box with a port for each of its hosts, and a cable from its port0 to the parent."""
        box, net = self.new_box(), next(self.subnets)
        box.parent, box.parent_addr = parent, self.address(net, 254)
        box.addr = self.address(net, 1)
        box.ports.append("port0")
        parent.add_addr(box.parent_addr, parent.plug(box, "port0"))
        box.add_addr(box.addr, "port0")
        self.port_per_host(hosts, box=box)
        return box

    def new_switch(self):
        self.switch = Host(self, "switch")
        self.switch.ip(f"link add br0 mtu {self.mtu} up type bridge")

    def plug_switch(self, host):
        self.cable(host, "eth0", self.switch, host.name)
        self.switch.ip(f"link set {host.name} master br0")

    def one_armed(self, count, gro=True, boxes=1):
        self.new_switch()
        for number in range(boxes):
            box = self.new_box() if number else self.box
            box.addr = self.address(0, 254 - number)
            box.add_addr(box.addr, box.plug(self.switch, box.name, gro))
            self.switch.ip(f"link set {box.name} master br0")
        for number in range(1, count + 1):
            host = self.new_host(self.address(0, number), self.address(0, 254))
            self.plug_switch(host)
            host.add_addr(host.addr, "eth0")
        return self

    def weir(self, *words, status=0):
        return self.box.weir(*words, status=status)

    def ask(self, *words):
        return self.box.ask(*words)

    def refusal(self, *words, status=1):
        return self.weir(*words, status=status).stderr

    def drops(self):
        return self.box.drops()

    def attach(self, *words):
        for box in self.boxes:
            box.weir("attach", *box.ports, *words)
        return self

    def serve(self, *words):
        for box in self.boxes:
            box.serve(*words)
        return self

    def log(self):
        return self.box.log()

    def contributions_by_cpu(self):
        dump = self.box.run("bpftool", "-j", "map", "dump", "pinned",
                            self.pin_dir / "maps/weir_counters").stdout
        return [cpu["value"]["packets"]["contributions"]
                for cpu in json.loads(dump)[0]["formatted"]["values"]]

    def stop_controller(self):
        for box in self.boxes:
            box.stop_controller()

    def add_job(self, ranks, *words, name="job"):
        for box in self.boxes:
            box.add_job(ranks, *words, name=name)
        return self

    def add_tenant(self, *words, name="team", key=KEY):
        for box in self.boxes:
            parent = ("--parent", box.parent_addr) if box.parent else ()
            box.weir("tenant", "add", name, "--ranks", 8, "--key", key, *parent, *words)
        return self

    def held(self):
        """The slots of each job that has any."""
        return {job["name"]: job["held"] for job in self.ask("job", "list")["jobs"] if job["held"]}

    def fill_pool(self):
        """Holds as many slots as subsets can."""
        for name in "filler", "topper":
            host, env = self.add_job(1, "--slots", 16, name=name).worker_env(0, 1, WEIR_JOB=name)
            assert read_line(host.start(COLLECTIVES_TOOL, "hoard", **env)) == "full"

    def worker_env(self, rank, size, host=None, **env):
        """Unless a host's number is given, ranks take the hosts in turn."""
        host = self.hosts[(rank if host is None else host) % len(self.hosts)]
        return host, {"WEIR_ADDR": self.endpoint(host.box_addr, 9347), "WEIR_JOB": "job",
                      "WEIR_KEY": KEY, "WEIR_LAUNCH": "test", "RANK": rank, "WORLD_SIZE": size,
                      "TIMEOUT_MS": PATIENCE * 500, "JOIN_TIMEOUT_MS": PATIENCE * 500, **env}

    def worker(self, rank, size, *steps, tool=WORKER, **env):
        host, env = self.worker_env(rank, size, **env)
        return Worker(host.start(tool, *steps, **env))

    def workers(self, size, *steps, **env):
        return [self.worker(rank, size, *steps, **env) for rank in range(size)]

    def placed(self, hosts, *steps, **env):
        """Starts rank r on the host whose number is hosts[r]."""
        return [self.worker(rank, len(hosts), *steps, host=host, **env)
                for rank, host in enumerate(hosts)]

    def allreduce(self, size, *steps, **env):
        return agreed(self.workers(size, *steps, **env))

    def flat(self, size, *steps, **env):
        """Each rank's output when all are members of the first box, which host 0 must reach."""
        self.box.add_job(size, name="flat")
        outputs = finished(self.placed([0] * size, *steps, WEIR_JOB="flat", WEIR_SHM=0, **env))
        self.weir("job", "del", "flat")
        return outputs


def finished(workers, status=0):
    return [worker.finish(status) for worker in workers]


def agreed(workers):
    """Waits for workers that must all succeed with the same bits, and returns their hashes."""
    outputs = finished(workers)
    assert all(output == outputs[0] for output in outputs)
    return outputs[0]


def joined(workers):
    assert [worker.next() for worker in workers] == ["ok 0"] * len(workers)
    return workers


def together(workers, step):
    """Gives a step to workers that read theirs from their input, and returns their answers."""
    for worker in workers:
        worker.go(step)
    return [worker.next() for worker in workers]


def error(line, code, *phrases):
    assert line.startswith(f"error {code} ") and all(phrase in line for phrase in phrases), line
