"""weir run: its box, its command, and what it leaves. Most ranks here use one host's box as any
other box, so that this does not depend on how libweir shares a call among hosts."""

import errno
import os
import pty
import pwd
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from boxes import has_no_filters, has_tcx, tc_programs
from testbed import (COLLECTIVES_TOOL, KEY, PATIENCE, WEIR, WORKER, Worker, agreed, finished,
                     joined, read_line, refused, same_answer, wait_until)
from workers import VARIED

SHOW = ["sh", "-c", 'echo "$WEIR_HOST_BOX $WEIR_FIRST_BOX $WEIR_JOB"; exec cat']
RANK = ["sh", "-c", 'export WEIR_ADDR=$WEIR_FIRST_BOX; unset WEIR_HOST_BOX WEIR_FIRST_BOX; '
        'exec "$0" "$@"']
STEP = "f32:sum:200000:2"
NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = ["setpriv", "--reuid", NOBODY.pw_uid, "--regid", NOBODY.pw_gid, "--clear-groups"]


@pytest.fixture
def hosts(bed):
    return bed.one_armed(2).hosts


@pytest.fixture
def public():
    """A folder that any user can read, with weir in it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        shutil.copy(WEIR, name)
        yield Path(name)


def launch(host, **env):
    return {"MASTER_ADDR": host.bed.hosts[0].addr, "WEIR_KEY": KEY, **env}


def start(host, *command, **env):
    return host.start(WEIR, "run", "--", *command, **launch(host, **env))


def ranks(hosts, *steps, tool=WORKER, **env):
    return [Worker(start(host, *RANK, tool, *steps, RANK=rank, WORLD_SIZE=len(hosts),
                         **{"WEIR_LAUNCH": "test", "WEIR_SHM": 0, **env}))
            for rank, host in enumerate(hosts)]


def filters(host, device="eth0"):
    return len(tc_programs(host, device))


def is_clean(host):
    return has_no_filters(host) and "weir" not in host.run("ss", "-Hxl").stdout


def box_of(host):
    return int(host.run("ss", "-Hxlp").stdout.split('"weir-box",pid=')[1].split(",")[0])


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6, mtu", [(False, 1500), (True, 9000)])
def test_a_host_sums_as_a_box_does_and_nothing_is_left(make_bed, ipv6, mtu):
    bed = make_bed(ipv6=ipv6, mtu=mtu).one_armed(2).attach().serve().add_job(2)
    for tool, steps in (WORKER, VARIED), (COLLECTIVES_TOOL, ["every_type_and_op", "digest"]):
        assert finished(ranks(bed.hosts, *steps, tool=tool)) == \
            finished(bed.workers(2, *steps, tool=tool))
    assert all(map(is_clean, bed.hosts))


@pytest.mark.parametrize("master", ["198.18.0.1", "127.0.1.1"])
def test_the_masters_host_listens_where_others_look(hosts, master):
    own = hosts[0].addr
    first = start(hosts[0], *SHOW, MASTER_ADDR=master, MASTER_PORT=1234, WEIR_JOB="team/a")
    assert read_line(first) == f"{own}:1234 {own}:1234 team/a"
    box, *rest = read_line(start(hosts[1], *SHOW, MASTER_PORT=1234)).split()
    assert box.startswith(hosts[1].addr + ":") and rest == [f"{own}:1234", "run"]
    assert [(filters(host), filters(host, "lo")) for host in hosts] == [(1, 1)] * 2
    assert "xdp" not in hosts[0].run("ip", "link").stdout


@pytest.mark.smoke
@pytest.mark.guest
def test_hosts_sum_where_the_masters_name_is_a_loopback_address_there(hosts):
    agreed([Worker(start(host, WORKER, STEP, RANK=rank, WORLD_SIZE=4, WEIR_LAUNCH="test",
                         MASTER_ADDR="127.0.1.1" if host is hosts[0] else hosts[0].addr))
            for rank, host in enumerate(hosts * 2)])
    assert all(map(is_clean, hosts))


def test_a_program_may_name_its_own_job_if_it_has_the_key(hosts):
    def own(key):
        return [Worker(start(host, "env", "WEIR_JOB=own", f"WEIR_KEY={key}", WORKER, STEP,
                             RANK=rank, WORLD_SIZE=2, WEIR_LAUNCH="test"))
                for rank, host in enumerate(hosts)]

    for host in hosts:
        read_line(start(host, *SHOW))
    refused(own("other"), errno.EACCES, "key")
    agreed(own(KEY))


@pytest.mark.parametrize("words, env, first", [
    ("--nnodes 2 --master-addr 198.18.0.7 --master_port=77 x --master-addr 198.18.0.9", {}, "7:77"),
    ("--nnodes=1:4 -m --rdzv_endpoint 198.18.0.7 x", {}, "7:29400"),
    ("x", {"PET_NNODES": 2, "PET_RDZV_ENDPOINT": "198.18.0.7:88"}, "7:88"),
    ("--nnodes 2 x", {"MASTER_ADDR": "", "SLURM_JOB_ID": 2,
                      "SLURM_JOB_NODELIST": "198.18.[0-1].[7,9],other"}, "7:20128"),
    ("--nproc-per-node 2 x --nnodes 2", {}, None),
    ("--standalone --nnodes 2 x", {}, None)])
def test_the_master_is_the_launchers(hosts, tmp_path, words, env, first):
    (tmp_path / "torchrun").write_text('#!/bin/sh\necho "$WEIR_FIRST_BOX"\n')
    (tmp_path / "torchrun").chmod(0o755)
    out, _ = start(hosts[1], tmp_path / "torchrun", *words.split(), **env).communicate()
    assert out == (f"198.18.0.{first}\n" if first else "\n")


def test_the_tasks_of_a_host_share_one_box_whichever_ends_first(hosts):
    tasks = [start(hosts[1], *SHOW) for _ in range(8)]
    assert len({read_line(task) for task in tasks}) == 1
    for task in tasks:
        assert filters(hosts[1]) == 1
        assert task.communicate(timeout=PATIENCE) == ("", "") and task.returncode == 0
    assert is_clean(hosts[1])


def test_a_box_stays_while_other_hosts_need_it(hosts):
    master = start(hosts[0], *SHOW)
    read_line(master)
    workers = joined(ranks([hosts[1]] * 2, "-"))
    master.stdin.close()
    wait_until(lambda: len(Path(f"/proc/{master.pid}/task/{master.pid}/children")
                           .read_text().split()) == 1, "the command to end")
    same_answer(workers, STEP)
    assert master.poll() is None
    finished(workers)
    assert master.wait(PATIENCE) == 0 and is_clean(hosts[0])


def test_two_launches_run_beside_an_administrators_box(bed):
    bed.one_armed(1).attach().serve().add_job(2)
    bed.box.box_addr = bed.box.addr
    both = [bed.box, bed.hosts[0]]
    groups = [ranks(both, "-", MASTER_ADDR=bed.box.addr, MASTER_PORT=port, WEIR_KEY=port)
              for port in (1001, 1002)]
    bed.hosts.append(bed.box)
    groups.append(bed.workers(2, "-", WEIR_SHM=0))
    assert len({same_answer(joined(group), STEP) for group in groups}) == 1
    while groups:
        assert filters(bed.box, "port0") == filters(bed.box, "lo") == len(groups)
        assert len({same_answer(group, STEP) for group in groups}) == 1
        for worker in groups[0]:
            worker.process.stdin.close()
        assert [worker.process.wait(PATIENCE) for worker in groups.pop(0)] == [0, 0]
    bed.weir("detach", "--all")
    assert all(map(is_clean, both))


def test_the_status_and_signals_are_passed_on(hosts):
    assert start(hosts[0], "sh", "-c", "exit 7").wait() == 7
    assert start(hosts[0], "no-such-command").wait() == 127
    process = start(hosts[0], "sh", "-c", "trap 'echo got' USR1; echo up; while :; do read _; done")
    assert read_line(process) == "up"
    os.kill(box_of(hosts[0]), signal.SIGTERM)
    process.send_signal(signal.SIGUSR1)
    assert read_line(process) == "got" and filters(hosts[0]) == 1
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM and is_clean(hosts[0])


COUNT_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("up", flush=True)
while (number := signal.sigwait([signal.SIGINT, signal.SIGUSR1])) == signal.SIGINT:
    print("interrupt", flush=True)
"""


def test_a_terminals_interrupt_arrives_once(bed, hosts):
    keyboard, terminal = pty.openpty()
    process = bed.stack.enter_context(hosts[0].popen(
        "setsid", "--ctty", WEIR, "run", "--", "/usr/bin/python3", "-c", COUNT_INTERRUPTS,
        env=launch(hosts[0]), stdin=terminal, stdout=-1))
    bed.stack.callback(process.kill)
    assert read_line(process) == "up"
    # While weir is stopped, the command takes the terminal's signal before a second could come.
    process.send_signal(signal.SIGSTOP)
    os.write(keyboard, b"\3")
    assert read_line(process) == "interrupt"
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGUSR1)
    assert process.communicate(timeout=PATIENCE)[0] == "" and process.returncode == 0
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.guest_wide
def test_what_a_kill_leaves_is_cleared(hosts):
    host, command = hosts[1], ["sh", "-c", "echo $$; exec sleep 1000"]
    process = start(host, *command)
    child = int(read_line(process))
    process.kill()
    wait_until(lambda: has_ended(child) and is_clean(host), "the command and the box to end")

    process = host.start("sh", "-c", 'exec "$0" "$@" 2>&1', WEIR, "run", "--", *command,
                         **launch(host))
    read_line(process)
    os.kill(box_of(host), signal.SIGKILL)
    assert "with tcx (Linux 6.6) the running calls fail" in read_line(process)
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM and is_clean(host)

    process = start(host, *command)
    child, box = int(read_line(process)), box_of(host)
    process.send_signal(signal.SIGSTOP)
    os.kill(box, signal.SIGKILL)
    process.kill()
    wait_until(lambda: has_ended(child) and has_ended(box), "the command and the box to end")
    # A link ends with its box. A filter on clsact stays until the next 'weir run'.
    wait_until(lambda: filters(host) == (0 if has_tcx() else 1), "the box's links to end")
    assert start(host, "true", MASTER_PORT=5).wait() == 0 and is_clean(host)


def test_under_sudo_the_command_is_the_users(hosts, public):
    """The stand-in does to the environment what sudo does, and stays as the parent."""
    (public / "sudo").write_text(
        f'#!/bin/sh\nsetpriv --inh-caps +net_admin env -i PATH=/usr/bin HOME=/root '
        f'SUDO_UID={NOBODY.pw_uid} SUDO_GID={NOBODY.pw_gid} "$@"\nexit\n')
    (public / "mine").write_text('#!/bin/sh\necho $(id -u) $(id -G) $HOME $OTHER $(ulimit -n) '
                                 '$(ls /proc/self/fd)\ngrep Cap[IPEA] /proc/self/status\n')
    for name, mode in ("sudo", 0o755), ("mine", 0o755), ("key", 0o640):
        (public / name).touch()
        (public / name).chmod(mode)
    (public / "key").write_text(KEY)

    def run(status):
        return hosts[0].run("prlimit", "--nofile=100:", public / "sudo", WEIR, "run", "--", "mine",
                            status=status, PATH=f"{public}:/usr/bin", HOME="/home/me", OTHER="kept",
                            **launch(hosts[0], WEIR_KEY_FILE=public / "key"))

    assert "key: Permission denied" in run(1).stderr
    os.chown(public / "key", NOBODY.pw_uid, 0)
    first, *capabilities = run(0).stdout.splitlines()
    assert first == f"{NOBODY.pw_uid} {NOBODY.pw_gid} /home/me kept 100 0 1 2 3"
    assert [int(line.split()[1], 16) for line in capabilities] == [0] * 4


def test_one_host_needs_no_root_and_several_do(hosts, public):
    def run(status, **env):
        return hosts[0].run(*AS_NOBODY, public / "weir", "run", "echo", "--json", status=status,
                            **env)

    for env in ({"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, {"MASTER_ADDR": "localhost"},
                {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 2},
                {"SLURM_JOB_NUM_NODES": 1}):
        assert run(0, **env).stdout == "--json\n"
    assert "sudo weir run" in run(1, **launch(hosts[0])).stderr


def test_bad_set_ups_are_named(hosts):
    hosts[0].udp(4000)
    read_line(start(hosts[0], *SHOW))
    for env, phrase in [({"WEIR_KEY": ""}, "no key: set WEIR_KEY"),
                        ({"WEIR_KEY": "other"}, "but another key"),
                        ({"MASTER_ADDR": ""}, "no master: set MASTER_ADDR"),
                        ({"MASTER_ADDR": "198.19.0.1"}, "no route to MASTER_ADDR"),
                        ({"MASTER_PORT": "x"}, "MASTER_PORT is 'x'"),
                        ({"MASTER_PORT": 4000}, "UDP port 4000 is in use")]:
        process = start(hosts[0], "echo", "ran", **env)
        out, err = process.communicate(timeout=PATIENCE)
        assert (process.returncode, out) == (1, "") and phrase in err, err
