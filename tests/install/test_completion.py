"""The installed completion, as bash-completion calls it."""

import re

import pytest

from products import PATH
from services import Raw
from test_man import commands
from testbed import ROOT

# Readline breaks words at colons and equals signs too.
TAB = r"""
. /usr/share/bash-completion/bash_completion
. "$1"
compopt() { :; }
for COMP_LINE in "${@:2}"; do
    line=${COMP_LINE//:/ : }
    read -ra COMP_WORDS <<<"${line//=/ = }"
    [[ $COMP_LINE != *' ' ]] || COMP_WORDS+=('')
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_POINT=${#COMP_LINE} COMPREPLY=()
    _weir weir
    echo "${COMPREPLY[*]}"
done
"""
# For each option that has choices, a command that reads it and goes no further.
CHOOSING = {
    "client-address": "service add x --listen 198.18.0.1:53 --protocol dns",
    "form": "plan allreduce FILE",
    "mode": "attach port0",
    "role": "doctor",
    "protocol": "service add s --listen 198.18.1.254:1",
    "policy": "service add s --listen 198.18.1.254:1 --protocol weir",
    "type": "bench allreduce",
    "op": "bench allreduce",
    "precision": "bench allreduce",
}


@pytest.fixture
def tab(staged, bed):
    def complete(*lines, **env):
        result = bed.box.run("bash", "-c", TAB, "bash",
                             staged / "share/bash-completion/completions/weir",
                             *(f"weir {line}" for line in lines),
                             PATH=f"{staged}/bin:{PATH}", **env)
        assert not result.stderr
        return {line: set(words.split())
                for line, words in zip(lines, result.stdout.splitlines(), strict=True)}

    return complete


def test_every_command_and_option(tab):
    options = commands()
    expected = {"": {name.split()[0] for name in options}}
    for name in options:
        expected[f"{name} --"] = options[name]
        if " " in name:
            noun, verb = name.split()
            expected.setdefault(f"{noun} ", set()).add(verb)
    assert tab(*expected) == expected


def test_every_choice(tab, bed):
    sources = "".join(path.read_text() for path in ROOT.glob("user/cli/**/*.c"))
    assert set(re.findall(r'arg_choice\(\s*args,\s*"([-\w]+)"', sources)) == set(CHOOSING)
    expected = {}
    for option, line in CHOOSING.items():
        refusal = bed.refusal(*line.split(), f"--{option}", "?", status=2)
        expected[f"{line} --{option} "] = set(re.search("one of (.*?);", refusal)[1].split(", "))
    assert tab(*expected) == expected


def test_interfaces_names_and_files(tab, bed, tmp_path):
    bed.port_per_host(2).attach().add_job(2, name="train").add_job(2, name="tune").add_tenant()
    Raw(bed, *bed.hosts)
    server = bed.hosts[0].addr
    bed.weir("group", "add", "raw", "scans", "--types", 2, "--queues", f"{server}:6001")
    (tmp_path / "box.ini").touch()
    expected = {
        "attach ": {"lo", "port0", "port1"},
        "attach port0 --mode native p": {"port0", "port1"},
        "attach --mode=g": {"generic"},
        "detach p": {"port0", "port1"},
        "doctor --strict l": {"lo"},
        "trace --service ": {"raw"},
        "job del ": {"train", "tune"},
        "--json job del tr": {"train"},
        "job del train ": set(),
        "job add ": set(),
        "bench allreduce -e 1M --job tu": {"tune"},
        "bench allreduce -d bf": {"bfloat16"},
        "tenant del ": {"team"},
        "service set --policy auto ": {"raw"},
        "type list ": {"raw"},
        "backend add ": {"raw"},
        "backend drain raw ": {f"{server}:6000", f"{server}:6001"},
        f"backend del raw {server}:6": {"6000", "6001"},
        "group del raw s": {"scans"},
        "plan rpc --workload t": {"trimodal", "tpcc"},
        f"apply -n {tmp_path}/b": {f"{tmp_path}/box.ini"},
        f"serve --config {tmp_path}/b": {f"{tmp_path}/box.ini"},
        "run -- setpri": {"setpriv"},
        "run weir job del tr": {"train"},
        "--v": {"--version"},
        "unknown ": set(),
    }
    assert tab(*expected) == expected
    assert tab("job del ", WEIR_PIN_DIR=tmp_path) == {"job del ": set()}
