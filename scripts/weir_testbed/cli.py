"""scripts/testbed and scripts/testbed-mpirun, which work on a testbed that stays up."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
from typing import NoReturn

from .hosts import Host
from .ranks import mpirun, on_workers
from .script import (UsageError, become, link_rate, one_of, parse_options, refuse_operands, say,
                     whole_number)
from .standard import (FOLDER_PREFIX, FORMS, JOB, SERVICE, Settings, StandardTestbed, folder_of,
                       processes_inside, take_down)
from .system import ROOT, TestbedError

HELP = f"""\
Usage: scripts/testbed up [--name NAME] [OPTION...]
       scripts/testbed run [--name NAME] HOST|workers COMMAND [ARGUMENT...]
       scripts/testbed shell [--name NAME] HOST
       scripts/testbed status [--name NAME]
       scripts/testbed down [--name NAME]

Keep a small network up to try Weir on. Its hosts are network namespaces, with no
route out. It needs root, and uses sudo to get it.

  up      make the hosts, attach Weir, and start the controller and memcached
  run     run a command on one host, or as all ranks at once
  shell   open a shell on a host
  status  list the testbeds that are up, and this one's hosts
  down    end every process on its hosts, and remove it

Hosts:
  box         runs Weir, with the job '{JOB}' and the service '{SERVICE}'
  box1...     more boxes for that job, with --boxes
  worker0...  the job's ranks
  client      reaches the service
  server      runs memcached, with a UDP port for each thread
  switch      the bridge, with --wiring bridge or several boxes

Options:
  --name NAME            which testbed (default: WEIR_TESTBED, or 'default')
  --workers N            how many workers, up to 64 (default 4)
  --procs N              the ranks on each worker, up to 16 (default 1)
  --boxes N              how many boxes, up to 8 (default 1). On a bridge they are
                         stripes; with ports, each has a rack and they form a tree
  --wiring bridge|ports  bridge (the default): the box has one interface, on a
                         switch; ports: it has an interface for each host
  --form boxes|hosts|both
                         what adds the workers' vectors (default boxes). With
                         hosts or both, put 'weir run --' before their command;
                         --rate and --trunk then limit both directions
  --rate RATE            limit what each worker sends, as in 500mbit or 2gbit
  --trunk RATE           limit the link from the switch to each box
  --mtu BYTES            of every link, from 1280 to 9000 (default 1500)
  --threads N            memcached's threads, up to 16 (default 2)
  -h, --help             show this help

run and shell set WEIR_ADDR, WEIR_JOB, WEIR_KEY_FILE, WORLD_SIZE, WEIR_PIN_DIR
and, on a worker, RANK. They put the build (WEIR_BUILD, default build) on PATH.
With --form hosts or both, a worker has MASTER_ADDR and MASTER_PORT too; with
hosts, it has no WEIR_ADDR or WEIR_JOB.
"""
MPIRUN_HELP = """\
Usage: scripts/testbed-mpirun [--name NAME] [--weir on|off] [-- MPIRUN_OPTION...] PROGRAM...

Run an MPI program as the ranks of a testbed's workers. MPI's own messages go
over TCP, and through shared memory within a worker. It needs root, and uses
sudo to get it. The ranks get the WEIR_* variables.

  --name NAME    which testbed (default: WEIR_TESTBED, or 'default')
  --weir on|off  whether to preload libweir-mpi.so (default on)
  -h, --help     show this help
"""

DEFAULT_NAME = os.environ.get("WEIR_TESTBED") or "default"
# The least and the most that each numeric option of up takes.
RANGES = {"workers": (1, 64), "procs": (1, 16), "boxes": (1, 8), "mtu": (1280, 9000),
          "threads": (1, 16)}
# A testbed would end with its guest, so this script never moves to one as the demo does.
USE_A_GUEST = f"open a guest with {ROOT}/vm-testbed/run, and use this script there"


def become_root() -> None:
    if os.geteuid() == 0:
        return
    if not shutil.which("sudo"):
        raise TestbedError(f"a testbed needs root, and there is no sudo; {USE_A_GUEST}")
    say("a testbed needs root, so this uses sudo")
    # sudo is given the variables' names and not their values, which it would log: one may be a key.
    names = ",".join(name for name in os.environ if name.startswith("WEIR_"))
    become("sudo", *([f"--preserve-env={names}"] if names else []), "--", *sys.argv)


def become_on(host: Host, *command: object) -> NoReturn:
    with host.entered():
        become(*command, env=dict(host.bed.env, **host.env))


def testbed_name(options: dict[str, str]) -> str:
    name = options.get("name", DEFAULT_NAME)
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(f"a testbed's name is made of letters, digits, - and _, unlike '{name}'")
    return name


def find_host(bed: StandardTestbed, name: str) -> Host:
    if name not in bed.by_name:
        raise UsageError(
            f"testbed '{bed.name}' has no host '{name}', only: {' '.join(sorted(bed.by_name))}")
    return bed.by_name[name]


def parse_settings(options: dict[str, str]) -> Settings:
    numbers = {name: whole_number(name, options.get(name, str(getattr(Settings, name))), *limits)
               for name, limits in RANGES.items()}
    rates = {name: link_rate(name, options[name])
             for name in ("rate", "trunk") if options.get(name)}
    wiring = one_of("wiring", options.get("wiring", Settings.wiring), "bridge", "ports")
    form = one_of("form", options.get("form", Settings.form), *FORMS)
    settings = Settings(wiring=wiring, form=form, **numbers, **rates)  # type: ignore[arg-type]
    if form != "boxes" and wiring != "bridge":
        raise UsageError(f"--form {form} needs --wiring bridge")
    if wiring == "ports" and settings.boxes > settings.workers:
        raise UsageError(
            f"{settings.boxes} racks need at least as many workers, not {settings.workers}")
    if settings.trunk and not settings.has_switch:
        raise UsageError("--trunk needs a switch: --wiring bridge, or several --boxes")
    return settings


def describe(name: str, settings: Settings) -> None:
    each = f" of {settings.procs} ranks" if settings.procs > 1 else ""
    uplinks = f" on {settings.rate} uplinks" if settings.rate else ""
    boxes = f", {settings.boxes} boxes" if settings.boxes > 1 else ""
    trunks = f" with {settings.trunk} trunks" if settings.trunk else ""
    print(f"Testbed '{name}': {settings.workers} workers{each}{uplinks}{boxes}, "
          f"wiring {settings.wiring}{trunks}, MTU {settings.mtu}.")


def up(name: str, operands: list[str], settings: Settings) -> None:
    refuse_operands(operands)
    become_root()
    place = subprocess.run([ROOT / "scripts/privileged", "--where"], stdout=subprocess.PIPE).stdout
    if place != b"direct\n":
        raise TestbedError(f"cannot make a testbed here; {USE_A_GUEST}")
    with StandardTestbed.up(settings, name, keep=True) as bed:
        bed.start_cache()
    describe(name, settings)
    print("Things to try:\n")
    flag = [] if name == DEFAULT_NAME else ["--name", name]
    workers = "workers" if settings.form == "boxes" else "workers weir run --"
    for command, *rest in [("run", workers, "weir-train"), ("run", workers, "weir bench allreduce"),
                           ("run", "client weir-mix", bed.cache_addr), ("run", "box weir status"),
                           ("shell", "box"), ("down",)]:
        print(" ", sys.argv[0], command, *flag, *rest)


def run(name: str, operands: list[str]) -> None:
    command = operands[2:] if operands[1:2] == ["--"] else operands[1:]
    if not command:
        raise UsageError("run takes a host and a command")
    become_root()
    bed = StandardTestbed.load(name)
    if operands[0] != "workers":
        become_on(find_host(bed, operands[0]), *command)
    on_workers(bed, *command, echo=lambda label, line: print(f"{label}: {line}"))


def shell(name: str, operands: list[str]) -> None:
    if len(operands) != 1:
        raise UsageError("shell takes one host")
    become_root()
    host = find_host(StandardTestbed.load(name), operands[0])
    # Debian's start-up files would replace the prompt, and a user's own might replace PATH.
    become_on(host, "env", rf"PS1={host.name}:\w\$ ", f"WEIR_TESTBED={name}", "bash", "--norc")


def status(name: str, operands: list[str]) -> None:
    refuse_operands(operands)
    names = {folder.removeprefix(FOLDER_PREFIX) for folder in glob.glob(FOLDER_PREFIX + "*")}
    if others := sorted(names - {name}):
        print("Other testbeds:", *others)
    bed = StandardTestbed.load(name)
    describe(name, bed.settings)
    print(f"\n{'HOST':10} {'ADDRESS':16} REACHES THE BOX AT")
    for host in bed.hosts:
        print(f"{host.name:10} {host.addr:16} {host.env['WEIR_ADDR']}")
    print(f"\nJob: {JOB}. Service: {SERVICE}, at {bed.cache_addr}.\nLogs: {bed.folder}/*.log")


def down(name: str, operands: list[str]) -> None:
    refuse_operands(operands)
    if not folder_of(name).exists():
        print(f"Testbed '{name}' is not up.")
        return
    become_root()
    if os.getpid() in processes_inside(name):
        raise TestbedError(f"this shell is inside testbed '{name}'; leave it first, with exit")
    take_down(name)
    print(f"Testbed '{name}' is down.")


def testbed_main(words: list[str]) -> None:
    commands = {"run": run, "shell": shell, "status": status, "down": down}
    _, words = parse_options(words, [], HELP)
    if not words:
        raise UsageError("give a command: up, run, shell, status or down")
    if words[0] == "up":
        options, operands = parse_options(words[1:], ["name", *vars(Settings())], HELP)
        up(testbed_name(options), operands, parse_settings(options))
    elif words[0] in commands:
        options, operands = parse_options(words[1:], ["name"], HELP)
        commands[words[0]](testbed_name(options), operands)
    else:
        raise UsageError(f"unknown command '{words[0]}'")


def be_mpi_agent(addr: str, *command: str) -> None:
    """mpirun calls the script in place of ssh, and tells hosts apart by their names."""
    for worker in StandardTestbed.load(DEFAULT_NAME).workers:
        if worker.addr == addr:
            become_on(worker, "env", "-u", "RANK", "-u", "WORLD_SIZE", "unshare", "--uts",
                      "sh", "-c", f"hostname {worker.name} && {' '.join(command)}")
    raise TestbedError(f"testbed '{DEFAULT_NAME}' has no worker at {addr}")


def mpirun_main(words: list[str]) -> None:
    if words[:1] == ["--agent"]:
        be_mpi_agent(*words[1:])
    options, operands = parse_options(words, ["name", "weir"], MPIRUN_HELP)
    if not operands:
        raise UsageError("give a program to run")
    weir = one_of("weir", options.get("weir", "on"), "on", "off")
    become_root()
    bed = StandardTestbed.load(testbed_name(options))
    become_on(bed.workers[0], *mpirun(bed, *operands, weir=weir == "on"))
