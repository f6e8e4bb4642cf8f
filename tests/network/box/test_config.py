"""weir apply, weir showconf and weir serve --config."""

import re
import time

import pytest

from boxes import BPF, HUMBLE_WEIR, NET_ADMIN, has_ended, occupied, only, privileges
from configs import CONFIG_1, HEAD, JOB, SERVICE, Conf
from kills import find_steps, sample, traced
from services import Local, Raw, add_service
from testbed import KEY, ROOT, WEIR, agreed, joined, same_answer, together, wait_until
from traffic import repeating
from workers import ROUTINE_DROPS

COMMANDS = {"interface": "attach", "tenant": "tenant add", "job": "job add",
            "service": "service add", "backend": "backend add", "group": "group add"}


@pytest.fixture
def conf(bed, tmp_path):
    return Conf(bed.port_per_host(2), tmp_path / "weir.ini")


def raw_of(bed, queues=4):
    """The ends of the service in RAW."""
    raw = Raw(bed, *bed.hosts, queues=queues, add_backend=False)
    bed.weir("backend", "add", "raw", "198.18.1.1:6000-6001")
    return raw


def queues(bed):
    return {row["queue"]: row["state"] for row in bed.list("backend")}


def allreduce(workers):
    same_answer(workers, "f32:sum:20000")


@pytest.mark.smoke
@pytest.mark.guest_wide
def test_version_1_keeps_its_meaning(bed, conf):
    assert bed.ask("apply", CONFIG_1, "--dry-run")["changes"] and not bed.pin_dir.exists()
    bed.weir("apply", CONFIG_1)
    # The file forces no mode on port1. That used to be shown as the mode that it then got.
    assert conf.show("--keys") == CONFIG_1.with_suffix(".shown").read_text().replace(
        "[interface port1]\nmode = native", "[interface port1]\nmode = auto")
    assert bed.modes() == ["native"] * 2
    assert bed.ask("apply", CONFIG_1)["changes"] == []
    conf.expect_round_trip()
    bed.serve().allreduce(2, "i32:sum:1000", WEIR_JOB="plain")


def test_every_option_is_in_a_fixture_and_in_the_manual(bed):
    """So a new option cannot be left out of showconf, whose output the fixtures pin."""
    fixtures = "".join(path.read_text() for path in CONFIG_1.parent.glob("config-*.ini"))
    manual = (ROOT / "docs/operate/configuration.md").read_text()
    for noun, command in COMMANDS.items():
        sections = "".join(re.findall(rf"^\[{noun} .*\n(?:.+\n)*", fixtures, re.M))
        (row,) = re.findall(rf"^\| `\[{noun} .*", manual, re.M)
        options = re.findall(r"^  ... --([-\w]+)", bed.weir(*command.split(), "-h").stdout, re.M)
        assert options[-2:] == ["json", "help"]
        for option in options[:-2]:
            assert f"\n{option} = " in sections and f"`{option}`" in row


def test_keys_are_never_shown(bed, conf):
    secret = "s3cret"
    bed.box.serve("--config", conf.write(HEAD + JOB.replace(KEY, secret)))
    digest = re.search(r"key-digest = (\w{64})", conf.show("--keys"))[1]
    said = conf.show() + conf.show("--json") + bed.weir("status").stdout
    for slip in "key {}", "key {}=", "{}", "{}==", 'key = "{}', "key-digest = {}", "[job b] {}":
        said += conf.refusal(HEAD + "[job a]\nranks = 1\n" + slip.format(secret))
    assert conf.apply(HEAD + JOB, "--dry-run") == [("change", "job job", "another key")]
    said += conf.reload(HEAD + JOB, "applied")
    assert not any(word in said for word in (secret, digest, KEY))
    bed.allreduce(2, "i32:sum:10")


def test_what_was_set_up_by_hand_is_written_back(make_bed, tmp_path):
    bed = make_bed(ipv6=True).port_per_host(2).attach("--mode", "generic")
    name = "n" * 63
    bed.weir("job", "add", name, "--ranks", 3, "--quorum", 2, "--deadline", "1.5ms")
    add_service(bed, name, "memcached", "[fd57:1::254]:1", "[fd57:2::1]:100-130")
    odd = ",".join(f"[fd57:2::1]:{port}" for port in range(101, 130, 2))
    bed.weir("group", "add", name, "odd", "--types", "get,set:s", "--queues", odd)
    bed.weir("group", "add", name, "empty", "--types", "other", "--queues", "[fd57:2::1]:102")
    bed.weir("backend", "del", name, "[fd57:2::1]:102")
    bed.weir("backend", "drain", name, "[fd57:2::1]:104")
    Conf(bed, tmp_path / "weir.ini").expect_round_trip()


def test_a_server_on_the_box_is_restored(bed, conf):
    local = Local(bed.attach(), shared=True).add()
    conf.expect_round_trip()
    assert local.steers()


def test_a_port_of_the_box_moves_between_services(bed, conf):
    def text(*ports):
        return HEAD + "".join(
            f"[service s{n}]\nlisten = 198.18.1.254:{n + 1}\nprotocol = dns\n"
            f"[backend s{n} 198.18.1.254:{port}]\n" for n, port in enumerate(ports))

    conf.apply(text(10, 11))
    conf.apply(text(11, 10))
    assert [(row["service"], row["queue"]) for row in bed.list("backend")] == [
        ("s0", "198.18.1.254:11"), ("s1", "198.18.1.254:10")]


def test_a_full_table_is_exchanged_for_another(bed, conf):
    def text(name, port):
        return (HEAD + "".join(JOB.replace("job job", f"job {name}{n}") for n in range(256)) +
                SERVICE.replace("6000-6001", f"{port}-{port + 599}"))

    conf.apply(text("a", 1000))
    assert len(conf.apply(text("b", 2000))) == 2 * 257
    assert conf.apply(text("b", 2000)) == []
    assert "at most 256 jobs" in conf.refusal(text("b", 2000) + JOB)


@pytest.mark.guest_wide
def test_traffic_goes_on_through_changes(bed, conf):
    bed.attach().serve().add_job(2)
    raw, workers = raw_of(bed), joined(bed.workers(2, "-"))
    other = "[service dns]\nlisten = 198.18.2.254:53\nprotocol = dns\n[job other]\nranks=1\nkey=k\n"
    moved = SERVICE.replace("6000-6001", "6001-6003").replace("raw\n", "raw\npolicy = jsq2\n")
    group = "[group raw g]\ntypes = 0\nqueues = 198.18.1.1:6003\n"
    with repeating(raw.echo, lambda: allreduce(workers)):
        assert conf.apply(HEAD + JOB + SERVICE) == []
        assert [row[:2] for row in conf.apply(HEAD + JOB + SERVICE + other)] == [
            ("add", "job other"), ("add", "service dns")]
        assert conf.apply(HEAD + JOB.replace("2", "5") + moved + other) == [
            ("remove", "backend raw 198.18.1.1:6000"),
            ("change", "job job", "ranks 2 -> 5"),
            ("change", "service raw", "policy auto -> jsq2"),
            ("add", "backend raw 198.18.1.1:6002-6003")]
        conf.apply(HEAD + JOB + SERVICE.replace("6000-6001", "6002-6003") + group)
    assert {raw.echo() for _ in range(20)} == {3}
    conf.apply(HEAD + JOB + SERVICE)
    assert raw.echo() < 2
    agreed(workers)
    assert bed.box.packets("requests") == raw.sent
    assert set(bed.drops()) <= ROUTINE_DROPS


def test_a_queue_that_goes_still_returns_its_reply(bed, conf):
    def attempt():
        conf.apply(HEAD + SERVICE)
        start, request = time.monotonic(), raw.send()
        index, datagram, sender = raw.take()
        applying = bed.box.start(WEIR, "apply",
                                 conf.write(HEAD + SERVICE.replace("6000-6001", "6002")))
        wait_until(lambda: raw.echo() == 2, "the new queue")
        raw.queues[index].sendto(datagram, sender)
        # A reply is waited for only for 2 s, so on a stalled machine the attempt says nothing.
        in_time = time.monotonic() - start < 1.9
        assert applying.wait() == 0 and list(queues(bed)) == ["198.18.1.1:6002"]
        if in_time:
            assert raw.sock.recv(100) == request
        wait_until(raw.works, "the service")
        return in_time

    raw = raw_of(bed.attach())
    wait_until(attempt, "an attempt that is quick enough")


def test_changes_that_are_noticed_say_so(bed, conf):
    bed.attach().serve().add_job(2)
    raw, workers = raw_of(bed), joined(bed.workers(2, "-"))
    text = HEAD + "mode = generic\n" + JOB + "lease = 30s\n" + SERVICE.replace("0:1", "5:1")
    changes = [("change", "interface port1", "Weir's packets there are lost",
                "mode auto -> generic"),
               ("change", "job job", "its run ends", "lease 60s -> 30s"),
               ("change", "service raw", "requests in flight are lost", "type-at 0:1 -> 5:1")]
    assert conf.apply(text, "--dry-run") == changes
    allreduce(workers)
    assert conf.apply(text) == changes and conf.apply(text) == []
    assert all(line.startswith("error") for line in together(workers, "f32:sum:10"))
    bed.allreduce(2, "f32:sum:1000")
    raw.echo()
    assert [row[:2] for row in conf.apply(HEAD.replace("[interface port1]", ""))] == [
        ("remove", name) for name in
        ("interface port1", "job job", "service raw", "backend raw 198.18.1.1:6000-6001")]
    assert conf.show() == "[weir]\nversion = 1\n\n[interface port0]\nmode = auto\n"


def test_a_tenants_jobs_are_left_alone_until_its_terms_change(bed, conf):
    def tenant(more):
        return HEAD + f"[tenant team]\nkey = {KEY}\n{more}\n"

    conf.apply(tenant("ranks = 2"))
    workers = joined(bed.serve().workers(2, "-", WEIR_JOB="team/a"))
    bed.allreduce(2, "i32:sum:9", WEIR_JOB="team/b")
    with repeating(lambda: allreduce(workers)):
        assert "team/" not in conf.show() and conf.apply(conf.show()) == []
        assert conf.apply(tenant("ranks = 3\nslots = 32")) == [
            ("change", "tenant team", "ranks 2 -> 3; slots 1024 -> 32")]
        wait_until(lambda: bed.held()["team/a"] <= 32, "the run to give back slots")
    bed.allreduce(3, "i32:sum:9", WEIR_JOB="team/b")
    assert conf.apply(tenant("ranks = 3\nslots = 32\nlease = 9s")) == [
        ("change", "tenant team", "its runs end", "lease 60s -> 9s")]
    assert bed.list("job") == []
    assert all(line.startswith("error") for line in together(workers, "f32:sum:10"))
    conf.apply(HEAD)
    assert bed.list("tenant") == []


def test_a_failure_on_the_way_is_undone(bed, conf):
    assert "no route" in conf.refusal(HEAD + JOB + SERVICE.replace("198.18.1.1", "198.18.9.1"))
    assert not bed.pin_dir.exists() and "xdp" not in bed.box.run("ip", "link").stdout

    bed.attach().serve().add_job(2).add_job(1, name="idle")
    raw, workers = raw_of(bed), joined(bed.workers(2, "-"))
    bed.weir("backend", "drain", "raw", "198.18.1.1:6001")
    bed.weir("group", "add", "raw", "g", "--types", 1, "--queues", "198.18.1.1:6001")
    add_service(bed, "old", "dns", "198.18.2.254:53", "198.18.1.1:53")
    bed.port_per_host(1)
    before = conf.show("--keys"), queues(bed)
    # The running job goes last, so the last of these finds no room.
    jobs = "".join(JOB.replace("job job", f"job j{n}") for n in range(256))
    with repeating(raw.echo, lambda: allreduce(workers)):
        assert "already 256 jobs" in conf.refusal(
            HEAD + "[interface port2]\n" + jobs + SERVICE.replace("6000-6001", "6002-6003"))
    assert (conf.show("--keys"), queues(bed)) == before
    agreed(workers)


@pytest.mark.long_variants
@pytest.mark.parametrize("fault", ["error=ENOMEM", "signal=KILL"])
def test_a_fault_at_any_step(bed, conf, fault):
    """A failure is undone, and a kill is made good by the next apply."""
    def service(name, port):
        return (f"[service {name}]\nlisten = 198.18.2.254:{port}\nprotocol = dns\n"
                f"[backend {name} 198.18.1.1:{port}]\n")

    def seen():
        sections = bed.ask("showconf", "--keys")["sections"]
        return sections, queues(bed), {name: len(keys) for name, keys in occupied(bed).items()}

    old = HEAD + JOB + SERVICE + service("gone", 1) + service("moved", 2)
    new = (HEAD + JOB + "lease = 9s\n" + SERVICE.replace("6000-6001", "6001-6003") +
           service("moved", 1) + "[group raw g]\ntypes = 0\nqueues = 198.18.1.1:6003\n")
    raw, command = raw_of(bed.attach()), [WEIR, "apply", conf.path]
    conf.apply(old)
    before = seen()
    conf.write(new)
    steps = [step for step in find_steps(bed, command) if step[0] == "bpf"]
    after, hits = seen(), 0
    for call, number, _ in sample(steps, 8):
        conf.apply(old)
        conf.write(new)
        done = traced(bed, command, "-o", "/dev/null", "-e", f"trace={call}",
                      "-e", f"inject={call}:{fault}:when={number}")
        hits += done.returncode != 0
        raw.echo()
        if done.returncode < 0:
            conf.apply(new)
        assert seen() == (before if done.returncode > 0 else after), (number, done.stderr)
    assert hits


def test_serve_restores_everything_and_reloads(bed, conf):
    assert "line 3: unknown section" in bed.refusal(
        "serve", "--config", conf.write(HEAD.replace("interface", "iface")))
    assert not bed.pin_dir.exists()
    bed.box.serve("--config", conf.write(HEAD.replace("[interface port1]", "") + JOB))
    assert "already running" in bed.refusal("serve", "--config", conf.write(HEAD))
    workers = joined(bed.placed([0, 0], "-", WEIR_SHM=0))
    with repeating(lambda: allreduce(workers)):
        assert "line 8: unknown setting" in conf.reload(HEAD + JOB + "slot = 9\n", "not reloaded")
        assert "add interface port1" in conf.reload(HEAD + JOB + SERVICE, "3 changes")
        conf.reload(HEAD + JOB + SERVICE, "0 changes")
    agreed(workers)
    bed.allreduce(2, "i32:sum:1000")
    assert list(queues(bed).values()) == ["active"] * 2
    bed.stop_controller()


def test_the_reloading_child_ends_with_the_controller(bed, conf):
    bed.box.serve("--config", conf.write(HEAD))
    controller = bed.box.controller
    assert privileges(controller.pid) == only(BPF | NET_ADMIN)
    child = int(bed.box.run("pgrep", "-P", controller.pid, "weir-reload").stdout)
    controller.kill()
    wait_until(lambda: has_ended(child), "the child to end")


@pytest.mark.xdp
def test_with_two_capabilities_all_but_interfaces_reload(bed, conf):
    bed.attach().box.serve("--config", conf.write(HEAD), weir=HUMBLE_WEIR)
    conf.reload(HEAD + JOB + SERVICE, "3 changes")
    before = conf.show()
    assert "CAP_SYS_ADMIN" in conf.reload(HEAD.replace("[interface port1]", ""), "not reloaded")
    assert conf.show() == before
    bed.allreduce(2, "i32:sum:1000")
