"""weir doctor on a worker, always without root."""

import json
from pathlib import Path

import pytest

from findings import Doctor, as_nobody
from testbed import KEY, PATIENCE, WEIR, agreed, go_all, joined, read_line, together, wait_until

# For where the wait itself is the finding. Everywhere else the network or the box answers.
BRIEFLY = "--timeout", "200ms"
PATIENTLY = "--timeout", f"{PATIENCE // 2}s"


class WorkerDoctor(Doctor):
    def __init__(self, bed, *words, host=0, **env):
        host, env = bed.worker_env(host, 1, **env)
        super().__init__(host, *words or PATIENTLY, weir=as_nobody(bed), **env)

    def troubles(self):
        """The buffers' limits are the machine's."""
        return {check: status for check, status in super().troubles().items()
                if check != "socket_buffers"}


def key_file(doctor):
    path = Path(doctor.command[4]).with_name("key")
    path.write_text(KEY + "\n")
    path.chmod(0o644)
    return path


@pytest.mark.parametrize("ipv6, payload", [(False, 1408), (True, 1280)])
def test_it_leaves_no_trace_and_disturbs_no_run(sites, ipv6, payload):
    def trace():
        status = site.ask("status")
        return status["jobs"], status["slots_held"], status["refused_joins"], status["drops"]

    site = sites.port_per_host(2, ipv6=ipv6).serve().add_job(2).add_tenant()
    before, doctor = trace(), WorkerDoctor(site)
    assert [one["check"] for one in doctor.findings() if one["status"] == "ok"][:6] == [
        "form", "reach", "controller", "attached", "key", "packet_size"]
    doctor.find("form", "ok", "boxes only")
    doctor.find("packet_size", "ok", f"{payload} bytes")
    WorkerDoctor(site, WEIR_JOB="team/new").find("key", "ok", "up to 8 ranks")
    assert trace() == before

    first = site.worker(0, 2, "-")
    site.box.wait_for_rank(0)
    assert not doctor.troubles() and site.box.job()["members"] == 1
    workers = joined([first, site.worker(1, 2, "-")])
    go_all(workers, "f32:sum:99999:0:20")
    doctor.find("key", "ok", "up to 2 ranks")
    assert len({worker.next() for worker in workers}) == 1
    assert together(workers, "i32:sum:999")[0].startswith("ok")
    agreed(workers)


def test_settings_jobs_and_keys(bed):
    box = bed.port_per_host(1).attach().serve().box
    doctor = WorkerDoctor(bed, WEIR_ADDR="", WEIR_JOB="", WEIR_KEY="", WEIR_STANDBY=",")
    key = key_file(doctor)
    doctor.cure("settings", "failure", "WEIR_ADDR", HOST=bed.hosts[0].box_addr)
    doctor.cure("settings", "failure", "the standby", HOST="")
    doctor.find("packet_size", "ok")
    doctor.cure("settings", "failure", "no job name", JOB="job")
    doctor.cure("key", "failure", "no such job", box, N=2, FILE=key)
    doctor.find("key", "not-checked")
    doctor.cure("settings", "failure", "no key", FILE=key)
    assert not doctor.troubles()

    for job in "team/a", "job":
        doctor = WorkerDoctor(bed, WEIR_JOB=job, WEIR_KEY="wrong")
        if job != "job":
            doctor.cure("key", "failure", "no such tenant", box, N=2, FILE=key)
        doctor.cure("key", "failure", "the key is wrong (it is from WEIR_KEY)", FILE=key)
    WorkerDoctor(bed, WEIR_JOB="team/a b").cure("key", "failure", "takes the key, but",
                                                TENANT="team", NAME="a")
    assert [job["name"] for job in bed.list("job")] == ["job"]


def test_the_forms_that_need_no_box(bed):
    first, second = bed.one_armed(2).hosts
    alone = Doctor(first, "--role", "worker", weir=as_nobody(bed))
    alone.find("form", "ok", "one host")
    assert not alone.troubles()
    Doctor(first, WEIR_JOB="job").find("form", "warning", "no box")
    Doctor(first, MASTER_ADDR="198.19.0.1").cure("form", "failure", "no route", HOST=first.addr)

    env = {"MASTER_ADDR": first.addr, "MASTER_PORT": 29500, "WEIR_KEY": KEY}
    wrapped = WEIR, "run", "--", WEIR
    assert "weir run" in Doctor(second, *BRIEFLY, **env).find("form", "failure")["fix"]
    running = first.start(WEIR, "run", "--", "sh", "-c", "echo ready; exec cat", **env)
    read_line(running)
    Doctor(second, **env).find("form", "failure", "this one has none")
    findings = Doctor(second, *PATIENTLY, weir=wrapped, **env).findings()
    assert findings[0]["message"].startswith("hosts only")
    assert [one for one in findings if one["status"] != "ok"
            and one["check"] != "socket_buffers"] == []
    assert [one["check"] for one in findings].count("key") == 2
    Doctor(second, weir=wrapped, **env | {"WEIR_KEY": "other"}).find("key", "failure", "first box")
    bed.attach().serve().add_job(2)
    Doctor(second, weir=wrapped, **env, WEIR_ADDR=bed.box.addr, WEIR_JOB="job").find(
        "form", "ok", "hosts and boxes")
    running.communicate(timeout=PATIENCE)


def test_each_stripe_and_the_standby_by_flags(sites):
    site = sites.one_armed(1, boxes=3)
    boxes = site.serve().boxes
    for box, key in zip(boxes, [KEY, "other", KEY]):
        box.add_job(1, name="named", key=key)
    boxes[2].stop_controller()
    doctor = WorkerDoctor(site, "--addr", f"{boxes[0].addr},{boxes[1].addr}", "--job", "named",
                          *PATIENTLY, WEIR_STANDBY=boxes[2].addr)
    assert [(one["check"], one["subject"]) for one in doctor.findings()
            if one["status"] == "failure"] == [("key", f"{boxes[1].addr}:9347"),
                                               ("controller", f"{boxes[2].addr}:9347")]
    doctor.find("attached", "ok", "standby")


def test_no_route_no_controller_and_nothing_attached(bed):
    host, other = bed.port_per_host(2).hosts
    doctor = WorkerDoctor(bed, WEIR_ADDR=f"{other.box_addr}:9000")
    # A box may limit its ICMP errors to one a second.
    bed.box.sysctl("ipv4/icmp_ratelimit", 0)
    bed.weir("attach", "port1")
    doctor.cure("reach", "failure", "no route", GATEWAY=host.box_addr)
    doctor.find("attached", "not-checked")
    doctor.cure("controller", "failure", "nothing listens", bed.add_job(1).box)
    doctor.cure("attached", "failure", "through no attached interface", bed.box, IFACE="port0")
    assert not doctor.troubles()


def test_silence_and_firewalls(bed):
    host, = bed.one_armed(1).attach().serve().add_job(1).hosts
    doctor, table = WorkerDoctor(bed), {"FAMILY": "inet", "TABLE": "wall"}
    host.drop("udp dport 9347", "output")
    doctor.cure("reach", "failure", "this host's firewall", **table, CHAIN="at_output")
    bed.box.drop("udp dport 9347")
    hasty = WorkerDoctor(bed, *BRIEFLY)
    finding, = wait_until(lambda: [one for one in hasty.findings() if one["check"] == "controller"],
                          "XDP to answer in time")
    assert "does not answer" in finding["message"]
    doctor.apply(finding, bed.box, **table, CHAIN="at_input")
    assert not doctor.troubles()

    host.ip("neigh add 198.18.0.99 lladdr 02:00:00:00:00:99 dev eth0")
    WorkerDoctor(bed, *BRIEFLY, WEIR_ADDR="198.18.0.99").find("reach", "failure", "does not answer")
    host.sysctl("ipv4/neigh/eth0/retrans_time_ms", 50)
    WorkerDoctor(bed, WEIR_ADDR="198.18.0.98").find("reach", "failure", "is unreachable")


@pytest.mark.xdp
def test_a_program_that_was_taken_off(bed):
    bed.port_per_host(1).attach().serve().add_job(1).box.ip("link set port0 xdp off")
    doctor = WorkerDoctor(bed, "--timeout", "1s")
    wait_until(lambda: "attached" in doctor.troubles(), "the controller to answer in time")
    Doctor(bed.box).cure("attached", "failure")
    assert not WorkerDoctor(bed).troubles()


def test_packet_sizes(make_bed):
    bed = make_bed(mtu=3000)
    host, = bed.one_armed(1).attach().serve().add_job(1).hosts
    doctor = WorkerDoctor(bed)
    bed.switch.ip("link set host0 mtu 1500")
    doctor.cure("packet_size", "warning", "only 1408 bytes", bed.switch, IFACE="host0")
    doctor.find("packet_size", "ok", "2816 bytes")
    bed.switch.ip("link set host0 mtu 1000")
    hasty = WorkerDoctor(bed, *BRIEFLY)
    wait_until(lambda: hasty.troubles() == {"packet_size": "failure"}, "the box to answer in time")
    bed.switch.ip("link set host0 mtu 3000")
    host.ip("link set eth0 mtu 1000")
    doctor.cure("packet_size", "failure", "too small an MTU")


@pytest.mark.guest
@pytest.mark.guest_only
def test_the_limits_of_the_whole_machine(bed):
    def machine(*command):
        process = bed.start(command)
        out, err = process.communicate(timeout=PATIENCE)
        assert not process.returncode, err
        return out

    def set_limit(name, value):
        bed.stack.callback(machine, "sysctl", "-w", f"{name}={machine('sysctl', '-n', name)}")
        machine("sysctl", "-w", f"{name}={value}")

    doctor = WorkerDoctor(bed.port_per_host(1).attach().serve().add_job(1))
    for name, which in ("net.core.rmem_max", "receive"), ("net.core.wmem_max", "send"):
        set_limit(name, 65536)
        machine("sh", "-c", doctor.find("socket_buffers", "warning", f"{which} buffer")["fix"])
        doctor.find("socket_buffers", "ok", f"{which} buffer")

    def kernel():
        shown = machine("env", f"WEIR_PIN_DIR={bed.bpffs}/none", WEIR, "doctor", "--json")
        return json.loads(shown)["findings"][0]

    set_limit("net.core.bpf_jit_enable", 0)
    assert kernel()["status"] == "warning"
    machine("sh", "-c", kernel()["fix"])
    assert kernel()["status"] == "ok"
