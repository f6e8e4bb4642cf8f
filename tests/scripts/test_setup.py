"""scripts/deps and scripts/privileged, among stand-ins: nothing is installed, and no guest boots.

They run from a copy that an ordinary user can read, with a PATH of their own.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from shell import PATIENCE, SCRIPTS, stand_in

TOOLS = "bash cat dirname env grep ln mktemp realpath rm true".split()
AS_NOBODY = shutil.which("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"
PACKAGES = """
# A comment.
build  present   cat
build  absent    no-such-command
demo   unwanted  no-such-command
"""
# Like the real one, it passes on only the variables that it is asked to.
SUDO = """
echo "sudo $*" >>"$LOG"
kept=()
if [[ $1 == --preserve-env=* ]]; then
    IFS=, read -ra names <<<"${1#*=}"
    for name in "${names[@]}"; do kept+=("$name=${!name}"); done
    shift 2
fi
exec env -i PATH="$PATH" LOG="$LOG" "${kept[@]}" "$@"
"""


class Machine:
    def __init__(self, root):
        self.root, self.bin, self.log = root, root / "bin", root / "log"
        shutil.copytree(SCRIPTS, root / "scripts")
        (root / "scripts/packages").write_text(PACKAGES)
        (root / "vm-testbed").mkdir()
        stand_in(root / "vm-testbed", "run", 'echo "guest $*"')
        self.bin.mkdir()
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.log.touch()
        subprocess.run(["chmod", "-R", "a+rX", root], check=True, timeout=PATIENCE)
        self.log.chmod(0o666)

        for tool in "unshare", "mount", "ip", "systemctl":
            self.stand_in(tool, "")
        self.stand_in("uname", "echo 5.14.0-503.el9.x86_64")
        self.stand_in("bpftool", "echo eBPF program_type xdp is available; "
                                 "echo - bpf_map_lookup_percpu_elem")
        self.stand_in("sudo", SUDO)
        self.stand_in("apt-get", 'echo "apt-get $*" >>"$LOG"')
        self.stand_in("dpkg-query", "[[ ${*: -1} == present ]] && printf installed")

    def stand_in(self, name, body):
        (self.bin / name).unlink(missing_ok=True)
        stand_in(self.bin, name, body)

    def run(self, script, *words, root=False, distribution="debian", status=0, **env):
        release = self.root / "os-release"
        release.write_text(f"ID={distribution}\n")
        release.chmod(0o644)
        env = {"PATH": self.bin, "LOG": self.log, **env}
        result = subprocess.run(
            ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/os-release && exec "$@"',
             release, *(() if root else AS_NOBODY), "env", "-i",
             *(f"{name}={value}" for name, value in env.items()),
             self.root / "scripts" / script, *words],
            cwd=self.root, text=True, capture_output=True, timeout=PATIENCE)
        assert result.returncode == status, result.stdout + result.stderr
        return result


@pytest.fixture
def machine():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        yield Machine(Path(root))


def test_deps_names_packages_on_another_distribution(machine):
    err = machine.run("deps", "build", distribution="fedora", status=1).stderr
    assert err.splitlines()[1:] == ["  absent"] and not machine.log.read_text()


@pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
def test_deps_installs_on_debian(machine, root):
    out = machine.run("deps", "build", root=root).stdout
    assert out.endswith(": absent\n") and ("through sudo" in out) != root
    log = machine.log.read_text().splitlines()
    assert sum(line.startswith("sudo") for line in log) == (0 if root else 2)
    assert " install " in log[-1] and log[-1].endswith("recommends absent")


def test_deps_starts_no_server_now_or_at_boot(machine):
    (machine.root / "scripts/packages").write_text("test prometheus promtool\n")
    machine.stand_in("systemctl", 'echo "systemctl $*" >>"$LOG"')
    machine.stand_in("apt-get", """[[ $* =~ DPkg::Path=([^ ]*) ]] || exit 0
        realpath $(PATH=${BASH_REMATCH[1]} type -P invoke-rc.d deb-systemd-invoke) >>"$LOG" """)
    machine.run("deps", "test", root=True)
    assert machine.log.read_text().splitlines() == \
        [str(Path("/bin/true").resolve())] * 2 + ["systemctl disable --quiet prometheus"]


def test_deps_says_what_to_run_if_sudo_is_declined(machine):
    machine.stand_in("sudo", "exit 1")
    assert "apt-get install absent" in machine.run("deps", "build", status=1).stderr


def test_deps_is_silent_when_nothing_is_missing(machine):
    machine.stand_in("dpkg-query", "printf installed")
    assert not machine.run("deps", "build", "demo").stdout and not machine.log.read_text()


def test_root_runs_directly(machine):
    assert machine.run("privileged", "--where", root=True).stdout == "direct\n"
    assert not machine.run("privileged", "bash", "-c", "exit 7", root=True, status=7).stderr


def test_a_user_goes_through_sudo(machine):
    assert machine.run("privileged", "--where").stdout == "sudo\n"
    result = machine.run("privileged", "bash", "-c", 'echo "$WEIR_KEY"', WEIR_KEY="open sesame")
    assert result.stdout == "open sesame\n" and "uses sudo" in result.stderr
    assert "sesame" not in machine.log.read_text()


def test_the_testbed_keeps_the_key_from_sudo(machine):
    machine.stand_in("sudo", 'echo "$@"')
    out = machine.run("testbed", "run", "box", "true", WEIR_KEY="open sesame").stdout
    assert out == f"--preserve-env=WEIR_KEY -- {machine.root}/scripts/testbed run box true\n"


@pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
@pytest.mark.parametrize("tool, body, reason", [
    ("bpftool", "echo eBPF program_type xdp is available", "lacks the BPF helper"),
    ("unshare", "exit 1", "network namespaces"),
    ("bpftool", "echo eBPF program_type xdp is NOT available", "XDP programs"),
], ids=["kernel", "namespaces", "bpf"])
def test_a_guest_makes_up_for_the_machine(machine, root, tool, body, reason):
    machine.stand_in(tool, body)
    result = machine.run("privileged", "echo", "hello", root=root)
    assert result.stdout == "guest -- echo hello\n" and reason in result.stderr


def test_a_guest_makes_up_for_sudo(machine):
    machine.stand_in("sudo", "exit 1")
    result = machine.run("privileged", "--where")
    assert result.stdout == "guest\n" and "declined" in result.stderr
    (machine.bin / "sudo").unlink()
    assert "no sudo" in machine.run("privileged", "true").stderr


def test_a_guest_can_be_forced_but_never_nests(machine):
    assert machine.run("privileged", "--where", root=True, WEIR_USE_GUEST=1).stdout == "guest\n"
    assert machine.run("privileged", "--where", root=True, WEIR_USE_GUEST=1,
                       WEIR_GUEST=1).stdout == "direct\n"
