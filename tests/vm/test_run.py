"""vm-testbed/run as its users see it. Boots are slow, so tests share one where they can."""

import os
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from shell import processes_with
from weir_testbed import ROOT, wait_until

RUN = ROOT / "vm-testbed/run"
# Long enough for the first run to fetch a kernel on a busy machine.
TIME_LIMIT = 600

ARGUMENTS = ["", "two words", "it's", '"$HOME" `id` \\', "*", "a\nb", "--help", "é", "\udcff"]
PAYLOAD = bytes(range(256)) * 4096

SCRIPT = r"""
section() { printf '\n== %s\n' "$1"; }
cat payload
cat payload >/dev/stderr
section arguments; printf '%s\0' "$@"
section place; id -u; pwd
section environment; env
section links; ip -brief link
section mounts; cat /proc/mounts
section modules
ip link add type veth && tc qdisc add dev veth0 root netem delay 1ms && cat /proc/modules
section writes
echo changed >>kept && rm payload && touch created /usr/weir-created && cat kept
echo '<3>a harmless kernel message' >/dev/kmsg
sleep 1000 &
exit 42
"""


def run(*arguments, **options):
    return subprocess.run([RUN, *arguments], stdin=subprocess.DEVNULL, capture_output=True,
                          timeout=TIME_LIMIT, **options)


class Boot:
    """One boot that exercises everything a well-behaved command relies on."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "payload").write_bytes(PAYLOAD)
        (folder / "kept").write_text("original\n")
        environment = dict(os.environ, WEIR_EXAMPLE="a 'b' $c", HOST_ONLY="1")
        self.result = run("--check-log", "--", "bash", "-c", SCRIPT, "boot", *ARGUMENTS,
                          cwd=folder, env=environment)

    def section(self, name):
        text = os.fsdecode(self.result.stdout[len(PAYLOAD):])
        return text.split(f"\n== {name}\n")[1].split("\n== ")[0]


@pytest.fixture(scope="module")
def boot():
    # The guest mounts its own /dev/shm, which makes it the hardest place to work from.
    with tempfile.TemporaryDirectory(prefix="weir, test ", dir="/dev/shm") as folder:
        yield Boot(Path(folder).resolve())


@pytest.fixture
def running_guest(tmp_path):
    """A runner whose command is still going, with its temporary files under tmp_path."""
    # Tests started in the background inherit an ignored SIGINT, which bash cannot undo.
    runner_command = ["env", "--default-signal=INT", RUN]
    with subprocess.Popen([*runner_command, "--", "sh", "-c", "echo started; sleep 1000"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True,
                          env=dict(os.environ, TMPDIR=str(tmp_path))) as runner:
        try:
            assert select.select([runner.stdout], [], [], TIME_LIMIT)[0], "output is not live"
            assert runner.stdout.readline() == b"started\n", runner.stderr.read().decode()
            assert processes_with(tmp_path)
            yield runner
        finally:
            runner.kill()


def test_exit_status_comes_back_despite_a_leftover_daemon(boot):
    assert boot.result.returncode == 42, boot.result.stderr[-2000:]


def test_streams_are_separate_and_byte_clean(boot):
    assert boot.result.stdout.startswith(PAYLOAD + b"\n== arguments\n")
    assert boot.result.stderr == PAYLOAD
    assert b"harmless kernel message" not in boot.result.stdout


def test_arguments_arrive_exactly(boot):
    assert boot.section("arguments").split("\0")[:-1] == ARGUMENTS


def test_runs_as_root_in_the_same_folder(boot):
    assert boot.section("place").splitlines() == ["0", str(boot.folder)]


def test_only_path_and_weir_variables_pass(boot):
    environment = dict(line.partition("=")[::2] for line in boot.section("environment").split("\n"))
    assert environment["WEIR_GUEST"] == "1"
    assert environment["WEIR_EXAMPLE"] == "a 'b' $c"
    assert environment["PATH"].startswith(os.environ["PATH"])
    assert "HOST_ONLY" not in environment


def test_loopback_is_up_and_alone(boot):
    (link,) = boot.section("links").splitlines()
    assert link.startswith("lo ") and ",UP" in link


def test_kernel_filesystems_are_mounted(boot):
    mounted = {line.split()[1] for line in boot.section("mounts").splitlines()}
    assert mounted >= {"/proc", "/sys", "/sys/fs/bpf", "/dev", "/dev/pts", "/dev/shm"}


def test_modules_load_on_demand(boot):
    assert "sch_netem" in boot.section("modules")


def test_writes_stay_in_the_guest(boot):
    assert boot.section("writes") == "original\nchanged\n"
    assert sorted(path.name for path in boot.folder.iterdir()) == ["kept", "payload"]
    assert (boot.folder / "kept").read_text() == "original\n"
    assert not Path("/usr/weir-created").exists()


def test_hang_shows_the_console():
    result = run("--timeout", "3", "--", "sh", "-c", "echo '<3>last words' >/dev/kmsg; sleep 1000")
    assert result.returncode == 124
    assert b"last words" in result.stderr and b"--timeout" in result.stderr


def test_panic_shows_the_console():
    result = run("--", "sh", "-c", "echo before; sleep 1; echo c >/proc/sysrq-trigger")
    assert (result.returncode, result.stdout) == (125, b"before\n")
    assert b"Kernel panic" in result.stderr


def test_check_log_finds_a_warning_even_after_the_log_is_cleared():
    warning = "WARNING: CPU: 0 PID: 1 at net/core/dev.c:1 example"
    result = run("--check-log", "--", "sh", "-c", f"echo '<4>{warning}' >/dev/kmsg; dmesg -C")
    assert result.returncode == 123
    assert warning.encode() in result.stderr


def test_file_that_is_not_a_kernel(tmp_path):
    (tmp_path / "vmlinuz").write_text("not a kernel\n")
    result = run("--kernel", tmp_path / "vmlinuz", "--", "true")
    assert result.returncode == 125
    assert b"failed to boot" in result.stderr


def test_a_failed_boot_is_tried_again(tmp_path):
    qemu = tmp_path / f"qemu-system-{os.uname().machine}"
    qemu.write_text(f'#!/bin/sh\nmkdir {tmp_path}/tried && exit 1\n'
                    f'exec {shutil.which(qemu.name)} "$@"\n')
    qemu.chmod(0o755)
    result = run("--", "echo", "once", env=dict(os.environ, PATH=f"{tmp_path}:{os.getenv('PATH')}"))
    assert (result.returncode, result.stdout) == (0, b"once\n")
    assert b"trying once more" in result.stderr


def test_ctrl_c_leaves_nothing_behind(running_guest, tmp_path):
    os.killpg(running_guest.pid, signal.SIGINT)
    assert running_guest.wait(30) == -signal.SIGINT
    assert not processes_with(tmp_path)
    assert not list(tmp_path.iterdir())


def test_guest_dies_with_a_killed_runner(running_guest, tmp_path):
    running_guest.kill()
    wait_until(lambda: not processes_with(tmp_path), "the guest to end", 30)


def test_missing_tool_names_its_package(tmp_path):
    for tool in ("dirname", "realpath"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    result = run("--arch", "x86_64", "--", "true", env=dict(os.environ, PATH=str(tmp_path)))
    assert result.returncode == 125
    assert b"apt-get install" in result.stderr


@pytest.mark.parametrize("arguments, named", [
    ("--frobnicate -- true", "--frobnicate"),
    ("--kernel 5.4 -- true", "5.4"),
    ("--kernel", "--kernel"),
    ("--arch mips -- true", "mips"),
    ("--cpus 0 -- true", "--cpus"),
    ("--cpus -- true", "--cpus"),
    ("--memory=1G -- true", "--memory"),
    ("--timeout -1 -- true", "--timeout"),
    ("true", "put -- before"),
    ("", "terminal"),
    ("--nic igb,mlx5 -- true", "mlx5"),
    ("--nic igb --mtu 9001 -- true", "--mtu"),
])
def test_bad_usage(arguments, named):
    result = run(*arguments.split(), text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr


def test_help():
    result = run("--help", text=True)
    assert result.returncode == 0
    for option in ("--kernel", "--arch", "--cpus", "--memory", "--nic", "--mtu", "--timeout",
                   "--check-log"):
        assert option in result.stdout
