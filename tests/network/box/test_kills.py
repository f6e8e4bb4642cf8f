"""Commands that are killed, stopped or run at once."""

import concurrent.futures
import signal

import pytest

from boxes import expect_all_replaced, load_other, occupied, picture, programs_in_use
from configs import HEAD, SERVICE
from kills import SOAK, find_steps, kill_at, sample
from services import CPUS, Local, Raw, add_service, is_unsteered, needs_two_cpus, ports_of
from testbed import COLLECTIVES_TOOL, PATIENCE, WEIR, joined, read_line, together, wait_until


def survives_kills(bed, words, undo, most=4, halfway=None, repeatable=False, bystander=None,
                   works=None, warm_up=False):
    """
    Each kill must leave all as it was before the command, as it is after it, or else after halfway.
    undo is a command or a function. bystander must work at once, and works() after the command.
    warm_up is for a command that makes something at its first use, which is then kept.
    """
    def run(what):
        return what() if callable(what) else bed.weir(*what.split())

    command = [WEIR, *words.split()]
    if warm_up:
        run(words), run(undo)
    allowed = [picture(bed)]
    steps = find_steps(bed, command)
    after = picture(bed)
    assert after != allowed[0]
    run(undo)
    if halfway:
        run(halfway)
        allowed.append(picture(bed))
        run(words), run(undo)
    killed = 0
    for step in sample(steps, most):
        killed += kill_at(bed, command, step)
        if bystander:
            bystander()
        now = picture(bed)
        assert now in allowed or now == after, (step, differences(now, allowed[0], after))
        if now != after or repeatable:
            run(words)
            assert picture(bed) == after, step
        assert not works or works(), step
        run(undo)
    assert picture(bed) == allowed[0] and killed
    print(f"killed at {killed} of {len(steps)} steps")


def differences(now, *others):
    return [{key: (now[key], other[key]) for key in now if now[key] != other[key]}
            for other in others]


@pytest.fixture
def busy(bed):
    """A box with a job and a service that no kill may disturb."""
    bed.raw = Raw(bed.port_per_host(2).attach().add_job(2), *bed.hosts)
    return bed


@pytest.mark.long_variants
@pytest.mark.parametrize("mode", ["tc", "native", "generic"] if SOAK else ["tc", "generic"])
def test_the_first_attach_and_the_last_detach(bed, mode):
    attach = f"attach port0 port1 --mode {mode}"
    survives_kills(bed.port_per_host(2), attach, "detach --all", most=2, repeatable=True)
    bed.weir(*attach.split())
    survives_kills(bed, "detach port0 port1", attach, most=2)


@pytest.mark.long
def test_detach_all(bed):
    def set_up():
        bed.attach().add_job(2)
        add_service(bed, "raw", "dns", f"{raw.client.box_addr}:{raw.PORT}", raw.backend)

    raw = Local(bed.port_per_host(1).attach(), shared=len(CPUS) > 1)
    bed.weir("detach", "--all")
    set_up()
    survives_kills(bed, "detach --all", set_up, most=2, repeatable=True,
                   works=lambda: is_unsteered(raw))


@pytest.mark.long
def test_more_interfaces(busy):
    """They make every port send through TC."""
    attach, detach = "attach port2 port3 --mode generic", "detach port2 port3"
    busy.port_per_host(2)
    survives_kills(busy, attach, detach, most=2, repeatable=True, bystander=busy.raw.echo)
    busy.weir(*attach.split())
    survives_kills(busy, detach, attach, most=2, bystander=busy.raw.echo)


@pytest.mark.guest_wide
@pytest.mark.guest_only
def test_beside_another_program(bed):
    load_other(bed.port_per_host(2), 10)
    attach = "attach port0 --mode native"
    bed.weir("attach", "port1", "--mode", "native")
    survives_kills(bed, attach, "detach port0", most=1, repeatable=True)
    bed.weir(*attach.split())
    survives_kills(bed, "detach port0", attach, most=1)


def test_an_upgrade(busy, other_weir):
    """It leaves a mixture of the two builds, which works, and which either's attach ends."""
    whole, command = picture(busy), [other_weir, "attach", "port0"]
    steps = find_steps(busy, command)
    busy.weir("attach", "port0")
    for step in sample(steps, 2):
        assert kill_at(busy, command, step)
        busy.raw.echo()
        mixed, former = picture(busy), programs_in_use(busy)
        notes = mixed["status"].pop("notes", [])
        assert all("not this weir's" in note for note in notes)
        assert mixed == whole, step
        if SOAK:
            busy.box.run(*command)
            assert not busy.box.run(other_weir, "status").stderr
        busy.weir("attach", "port0")
        assert picture(busy) == whole, step
        if notes:
            expect_all_replaced(busy, former)
    busy.serve().allreduce(2, "i32:sum:9999")


@pytest.mark.smoke
def test_jobs(busy):
    add, delete = "job add new --ranks 3 --key k", "job del new"
    survives_kills(busy, add, delete, bystander=busy.raw.echo)
    busy.weir(*add.split())
    survives_kills(busy, delete, add)


def test_a_running_job_with_subsets(bed):
    def start():
        bed.serve().add_job(2)
        ranks = [bed.worker(rank, 2, "hold", tool=COLLECTIVES_TOOL) for rank in range(2)]
        assert [rank.next() for rank in ranks] == ["held"] * 2
        bed.stop_controller()
        for rank in ranks:
            rank.end("kill")

    bed.port_per_host(2).attach()
    start()
    survives_kills(bed, "job del job", start, most=3)


def test_tenants(bed):
    def start():
        bed.weir(*add.split())
        bed.serve()
        for name in "one", "two":
            bed.allreduce(1, "i32:sum:9", WEIR_JOB=f"team/{name}", WEIR_KEY="k")
        wait_until(lambda: not occupied(bed)["members"], "the runs to end")
        bed.stop_controller()

    add = "tenant add team --ranks 2 --key k"
    survives_kills(bed.port_per_host(1).attach(), add, "tenant del team")
    start()
    survives_kills(bed, "tenant del team", start, most=2)


def test_draining(bed):
    survives_kills(bed.port_per_host(1).attach(), "drain", "undrain", repeatable=True)
    bed.weir("drain")
    survives_kills(bed, "undrain", "drain", repeatable=True)


CHANGING = """[interface port{0}]
[job job]
ranks = 2
key = k{0}
[tenant t{0}]
ranks = 2
key = k
[service rpc]
listen = 198.18.2.254:7
protocol = weir
[backend rpc 198.18.1.1:7{0}00-7{0}01]
[group rpc g{0}]
types = {0}
queues = 198.18.1.1:7{0}00
"""


@pytest.mark.long
def test_apply(busy, tmp_path):
    """Some sections may be old and some new, until either file is applied again."""
    def apply(path):
        """Which queues a service gets depends on the way there, so they are only counted."""
        busy.weir("apply", path)
        now = picture(busy)
        return (busy.weir("showconf", "--keys").stdout, now["xdp"], len(now["pins"]),
                {name: len(entries) for name, entries in now["maps"].items()})

    old, new = tmp_path / "old.ini", tmp_path / "new.ini"
    for number, path in enumerate([old, new], 2):
        path.write_text(HEAD + SERVICE + CHANGING.format(number))
    busy.port_per_host(2)
    before = apply(old)
    steps = find_steps(busy, [WEIR, "apply", new])
    after = apply(new)
    for number, step in enumerate(sample(steps, 3)):
        assert apply(old) == before
        kill_at(busy, [WEIR, "apply", new], step)
        busy.raw.echo()
        status = busy.ask("status")
        assert {row["mode"] for row in status["interfaces"]} == {"native"}
        assert all(len(service["queues"]) in (2, 4) for service in status["services"])
        # Every other time, the way leads back.
        assert number % 2 or apply(new) == after, step
    assert apply(old) == before


def test_services(busy):
    def set_up():
        busy.weir(*add.split())
        busy.weir("backend", "add", "new", ports_of(busy, busy.hosts[0], range(7000, 7003)))

    add = f"service add new --listen {busy.hosts[1].box_addr}:53 --protocol weir"
    survives_kills(busy, add, "service del new", most=6)
    set_up()
    survives_kills(busy, "service set new --policy jsq2 --idempotent 1",
                   "service set new --policy auto --idempotent none", repeatable=True, warm_up=True)
    survives_kills(busy, "service del new", set_up, bystander=busy.raw.echo)


@pytest.mark.long
def test_backends_and_groups(busy):
    backend = ports_of(busy, busy.hosts[0], range(7000, 7003))
    add, drain, delete = (f"backend {verb} new {backend}" for verb in ("add", "drain", "del"))
    group = f"group add new few --types 1,2 --queues {busy.hosts[0].addr}:7000"
    busy.weir("service", "add", "new", "--listen", f"{busy.hosts[1].box_addr}:53",
              "--protocol", "weir")
    survives_kills(busy, add, delete, repeatable=True, bystander=busy.raw.echo, warm_up=True)
    busy.weir(*add.split())
    survives_kills(busy, drain, add, repeatable=True)
    survives_kills(busy, delete, add, halfway=drain, bystander=busy.raw.echo)
    survives_kills(busy, group, "group del new few", most=2)
    busy.weir(*group.split())
    survives_kills(busy, "group del new few", group, most=2)


@pytest.mark.long
@needs_two_cpus
def test_local_backends(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True)
    add, drain, delete = (f"backend {verb} raw {raw.backend}" for verb in ("add", "drain", "del"))
    survives_kills(bed, add, delete, warm_up=True,
                   works=lambda: {raw.echo() for _ in range(20)} == {0, 1})
    bed.weir(*add.split())
    survives_kills(bed, delete, add, halfway=drain, works=lambda: is_unsteered(raw))


def first_step_after(steps, kind):
    return steps[1 + next(i for i, step in enumerate(steps) if kind in step[2])]


def test_the_repair_is_killed_too(busy):
    """Each time, the queues have just come to exist, and are in no plan yet."""
    def kill_the_command():
        busy.weir("backend", "del", "raw", backend)
        assert kill_at(busy, command, commit)

    backend = ports_of(busy, busy.hosts[0], range(7000, 7003))
    command = [WEIR, "backend", "add", "raw", backend]
    commit = first_step_after(find_steps(busy, command), "BATCH")
    whole = picture(busy)
    kill_the_command()
    for step in sample(find_steps(busy, [WEIR, "status"]), 3):
        kill_the_command()
        assert kill_at(busy, [WEIR, "status"], step) and picture(busy) == whole, step


def test_the_controller_repairs_with_no_command(bed):
    raw = Raw(bed.port_per_host(2).attach().serve(), *bed.hosts)
    command = [WEIR, "backend", "add", "raw", raw.backend]
    bed.weir("backend", "drain", "raw", raw.backend)
    commit = first_step_after(find_steps(bed, command), "BATCH")
    bed.weir("backend", "drain", "raw", raw.backend)
    assert kill_at(bed, command, commit)
    wait_until(raw.works, "the controller")


def test_many_commands_at_once(busy):
    def manage(number):
        name, port = f"n{number}", 7000 + 10 * number
        backend = ports_of(busy, busy.hosts[0], range(port, port + 2))
        for line in [f"job add {name} --ranks 2", f"service add {name} --protocol weir --listen "
                     f"{busy.hosts[1].box_addr}:{port}", f"backend add {name} {backend}",
                     f"group add {name} g --types 1 --queues {backend}", "status",
                     f"backend del {name} {backend}", f"service del {name}", f"job del {name}"]:
            busy.weir(*line.split())

    def plug():
        busy.weir("attach", "port2", "--mode", "generic")
        busy.weir("detach", "port2")

    busy.port_per_host(1).serve()
    workers = joined(busy.workers(2, "-"))
    before = picture(busy)
    with concurrent.futures.ThreadPoolExecutor(99) as pool:
        work = [pool.submit(manage, number) for number in range(48 if SOAK else 8)]
        work.append(pool.submit(plug))
        while not all(one.done() for one in work):
            busy.raw.echo()
            assert {line[:2] for line in together(workers, "i32:sum:999")} == {"ok"}
    for one in work:
        one.result()
    assert picture(busy) == before


def test_rivals_for_one_name_or_for_the_state(bed):
    def statuses(*lines):
        running = [bed.box.start(WEIR, *line.split()) for line in lines]
        return sorted(process.wait(timeout=PATIENCE) for process in running)

    nothing = picture(bed.port_per_host(2))
    assert not any(statuses(*["attach port0", "detach --all", "attach port1", "detach --all"] * 2))
    bed.attach()
    assert statuses(*["job add one --ranks 2"] * 8) == [0] + [1] * 7
    assert statuses(*["job del one"] * 8) == [0] + [1] * 7
    assert statuses(*["detach port0 port1"] * 4) == [0, 1, 1, 1]
    assert picture(bed) == nothing


def test_a_stopped_holder_of_the_lock_is_named(bed):
    controller = bed.port_per_host(1).attach().serve().box.controller
    holder = bed.box.start("flock", "--no-fork", bed.pin_dir, "sh", "-c", "echo; exec cat")
    read_line(holder)
    holder.send_signal(signal.SIGSTOP)
    waiting = [bed.box.start(WEIR, *words) for words in (["status"], ["job", "del", "none"])]
    for said in [process.communicate(timeout=PATIENCE)[1] for process in waiting] + \
            [read_line(controller)]:
        assert f"process {holder.pid} (" in said and "is stopped" in said
    assert [process.returncode for process in waiting] == [1, 1]
    holder.kill()
    bed.add_job(1).allreduce(1, "i32:sum:9")
