"""What only tests need of a testbed, on top of scripts/weir_testbed: ranks that run the test tools,
sockets, firewall rules, and short ways to ask a box."""

import json
import os
import select
import signal
import socket
from pathlib import Path

import weir_testbed
from weir_testbed import (BUILD, IN_GUEST, PATIENCE, ROOT, WEIR, isolate_mounts,  # noqa: F401
                          read_line, wait_until)

TOOLS = BUILD / os.environ.get("WEIR_TOOLS", "tests/tools")
WORKER = str(TOOLS / "worker_tool")
COLLECTIVES_TOOL = str(TOOLS / "collectives_tool")
STRAGGLERS_TOOL = str(TOOLS / "stragglers_tool")
MANY_JOBS_TOOL = str(TOOLS / "many_jobs_tool")
KEY = "open sesame"
SO_RCVBUFFORCE = 33


def chain(rules, hook="input", policy="accept"):
    """For nft: rules in the table 'wall', in a chain that is named after its hook."""
    family = "netdev" if hook.startswith("ingress") else "inet"
    return f"""table {family} wall {{ chain at_{hook.split()[-1]} {{
        type filter hook {hook} priority 0; policy {policy}
        {rules}
    }}; }}"""


def sent_by(host):
    """For nft: what matches that host's packets."""
    return f"{'ip6' if ':' in host.addr else 'ip'} saddr {host.addr}"


class Host(weir_testbed.Host):
    def nft(self, rules):
        self.run("nft", "-f", "-", text=rules + "\n")

    def drop(self, match, *hooks):
        """Has the firewall drop what matches, at those hooks or else as it comes in."""
        self.nft("\n".join(chain(f"{match} drop", hook) for hook in hooks or ["input"]))

    def lose(self, percent):
        """Drops that share of the aggregation packets, or batches of them, each way."""
        self.drop(f"udp sport 9347 numgen random mod 100 < {percent}")
        self.drop(f"udp dport 9347 numgen random mod 100 < {percent}", "output")

    def socket(self, kind=socket.SOCK_DGRAM, protocol=0):
        with self.entered():
            return self.bed.stack.enter_context(socket.socket(self.bed.family, kind, protocol))

    def tcp(self, addr, port, source=None):
        with self.entered():
            return self.bed.stack.enter_context(
                socket.create_connection((addr, port), PATIENCE, source))

    def reuseport(self, addr, port, count=2):
        """Sockets that share a port, as those of a server's threads do."""
        socks = [self.socket() for _ in range(count)]
        for sock in socks:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sock.bind((addr, port))
        return socks

    def wait_for_port(self, port, protocol="--udp"):
        wait_until(lambda: f":{port} " in self.run("ss", "-Hln", protocol).stdout, f"port {port}")

    def udp(self, port=0):
        sock = self.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
        # memcached answers each key in a datagram of its own, which on 6.1 is charged a page.
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
        sock.bind(("", port))
        sock.settimeout(PATIENCE)
        return sock

    def connect(self, port, addr=None):
        """A UDP socket that is connected to that port, of the host's box unless addr is given."""
        sock = self.udp()
        sock.connect((addr or self.box_addr, port))
        return sock


class Box(Host, weir_testbed.Box):
    logged = ""

    def list(self, noun, *words):
        """The rows of 'weir NOUN list'."""
        return self.ask(noun, "list", *words)[noun + "s"]

    def job(self):
        return self.list("job")[0]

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

    def serve(self, *words, weir=(WEIR,)):
        self.controller = self.start(*weir, "serve", *words)
        while "ready" not in read_line(self.controller):
            pass

    def log(self):
        """All that the controller has printed since it was ready."""
        while select.select([self.controller.stdout], [], [], 0)[0]:
            self.logged += read_line(self.controller) + "\n"
        return self.logged

    def wait_for_log(self, phrase):
        wait_until(lambda: phrase in self.log(), f"'{phrase}' in the log")

    def kill_controller(self):
        self.controller.kill()
        self.controller.wait()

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


class Testbed(weir_testbed.Testbed):
    """Where it has several boxes, commands that set up go to all, and questions to the first."""

    host_class, box_class = Host, Box

    def __init__(self, mode="auto", **options):
        super().__init__(**options)
        self.mode = mode

    def weir(self, *words, status=0):
        return self.box.weir(*words, status=status)

    def ask(self, *words):
        return self.box.ask(*words)

    def list(self, noun, *words):
        return self.box.list(noun, *words)

    def refusal(self, *words, status=1):
        return self.weir(*words, status=status).stderr

    def drops(self):
        return self.box.drops()

    def attach(self, *words):
        if "--mode" not in words and self.mode != "auto":
            words += ("--mode", self.mode)
        for box in self.boxes:
            box.weir("attach", *box.ports, *words)
        return self

    def modes(self):
        return [row["mode"] for row in self.ask("status")["interfaces"]]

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
        return {job["name"]: job["held"] for job in self.list("job") if job["held"]}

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


def go_all(workers, step=""):
    for worker in workers:
        worker.go(step)


def together(workers, step):
    """Gives a step to workers that read theirs from their input, and returns their answers."""
    go_all(workers, step)
    return [worker.next() for worker in workers]


def same_answer(workers, step):
    """The one answer of workers that must all succeed in that step."""
    lines = together(workers, step)
    assert len(set(lines)) == 1 and lines[0].startswith("ok"), lines
    return lines[0]


def go_on(workers):
    """Lets workers that wait at a 'read' step run to their end, and returns what they agree on."""
    go_all(workers)
    return agreed(workers)


def error(line, code, *phrases):
    assert line.startswith(f"error {code} ") and all(phrase in line for phrase in phrases), line


def errors(lines, code, *phrases):
    assert lines
    for line in lines:
        error(line, code, *phrases)


def refused(workers, code, *phrases):
    """Waits for workers that must all fail with that error, and print nothing more."""
    errors([line for line, in finished(workers, 1)], code, *phrases)
