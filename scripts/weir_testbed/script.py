"""What the scripts share: options, error messages, signals and getting root."""

from __future__ import annotations

import getopt
import os
import re
import signal
import subprocess
import sys
from typing import Callable, Iterable, Mapping, NoReturn, Sequence

from .system import ENDING_SIGNALS, ROOT, TestbedError


class UsageError(Exception):
    """A mistake in the command line."""


def say(message: object) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {message}", file=sys.stderr)


def exit_on_signal(number: int, _: object) -> NoReturn:
    # A second Ctrl-C must not cut the cleaning short.
    for one in ENDING_SIGNALS:
        signal.signal(one, signal.SIG_IGN)
    sys.exit(128 + number)


def run_script(main: Callable[[list[str]], object]) -> None:
    """Calls main with the arguments. A signal ends it by an exception, so that it cleans up."""
    for number in ENDING_SIGNALS:
        signal.signal(number, exit_on_signal)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[attr-defined]
    try:
        main(sys.argv[1:])
    except UsageError as error:
        say(f"{error}; see {sys.argv[0]} --help")
        sys.exit(2)
    except BrokenPipeError:
        # An ordinary exit would try to flush the output again, and complain.
        os._exit(128 + signal.SIGPIPE)
    except (TestbedError, OSError, subprocess.SubprocessError) as error:
        say(error)
        sys.exit(1)


def parse_options(words: list[str], names: Iterable[str],
                  help_text: str) -> tuple[dict[str, str], list[str]]:
    """Returns the value of each --NAME that is given, and all from the first other word on."""
    try:
        pairs, operands = getopt.getopt(words, "h", ["help", *(f"{name}=" for name in names)])
    except getopt.GetoptError as error:
        option = ("--" if f"--{error.opt}" in error.msg else "-") + error.opt
        messages = {"not recognized": f"unknown option '{option}'",
                    "requires argument": f"{option} needs a value"}
        raise UsageError(messages.get(error.msg.partition(f"{option} ")[2], error.msg)) from None
    options = {option.lstrip("-"): value for option, value in pairs}
    if options.keys() & {"h", "help"}:
        print(help_text, end="")
        sys.exit()
    return options, operands


def refuse_operands(operands: Sequence[str]) -> None:
    if operands:
        raise UsageError(f"unexpected '{operands[0]}'")


def whole_number(option: str, value: str, least: int, most: int) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", value) or not least <= int(value) <= most:
        raise UsageError(f"--{option} takes a whole number from {least} to {most}, not '{value}'")
    return int(value)


def link_rate(option: str, value: str) -> str:
    if not re.fullmatch("[1-9][0-9]{0,5}[mg]bit", value):
        raise UsageError(f"--{option} takes a rate such as 500mbit or 2gbit, not '{value}'")
    return value


def one_of(option: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise UsageError(f"--{option} is {' or '.join(choices)}, not '{value}'")
    return value


def become(*command: object, env: Mapping[str, object] = os.environ) -> NoReturn:
    """Replaces this process with the command."""
    # Python ignores these two signals, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(str(command[0]), list(map(str, command)),
                   {name: str(value) for name, value in env.items()})
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def become_privileged() -> None:
    """Starts this script again where BPF works, through sudo or in a guest, unless it is there."""
    if os.geteuid() or not os.environ.get("WEIR_PRIVILEGED"):
        become(ROOT / "scripts/privileged", *sys.argv)
