"""The workers' "weir doctor", for a host that has only this package.

The checks are the whole command's own, from user/doctor. Only the options and the printing are
here, since those of user/cli need json-c, which a worker may lack.
"""

import argparse
import ctypes
import errno
import json
import os
import sys
from ctypes import POINTER, Structure, byref, c_bool, c_char, c_char_p, c_double, c_int, c_uint64
from typing import Any, NoReturn

from . import __version__
from .library import find_built

_LIBRARY = "libweir-doctor.so"
_EXIT_FAILURE, _EXIT_USAGE = 1, 2
_ONLY_DOCTOR = ("this is pip's weir, which has only a worker's 'weir doctor'; for the rest, "
                "run 'make install' in Weir's checkout, or install its Debian package")

# As in user/doctor/findings.h and worker.h. A test compares the output with the whole command's.
_VERDICTS = "ok", "warning", "failure", "not-checked"
_ERROR_LEN = 1024


class _Figure(Structure):
    _fields_ = [("name", c_char_p), ("text", c_char_p), ("number", c_double), ("decimals", c_int)]


class _Fix(Structure):
    _fields_ = [("command", c_char * _ERROR_LEN), ("on", c_char_p)]


class _Finding(Structure):
    _fields_ = [("verdict", c_int), ("check", c_char_p), ("subject", c_char_p),
                ("message", c_char_p), ("fix", _Fix), ("figures", POINTER(_Figure))]


_Take = ctypes.CFUNCTYPE(None, ctypes.c_void_p, POINTER(_Finding))


class _Findings(Structure):
    _fields_ = [("take", _Take), ("context", ctypes.c_void_p)]


class _Exam(Structure):
    _fields_ = [("addr", c_char_p), ("job", c_char_p), ("timeout_ns", c_uint64),
                ("measures", c_bool), ("time_ns", c_uint64), ("release", c_char_p)]


class _Failure(Exception):
    """Its arguments are the sentence and the exit status."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Failure(f"{message}; {_ONLY_DOCTOR}", _EXIT_USAGE)


def main(words: list[str]) -> int:
    try:
        options = _parse(words)
        findings = _examine(options)
    except _Failure as failure:
        sentence, status = failure.args
        if "--json" in words:
            print(json.dumps({"error": sentence}))
        print(f"weir: {_defused(sentence)}", file=sys.stderr)
        return int(status)
    failures, warnings = (sum(one["status"] == status for one in findings)
                          for status in ("failure", "warning"))
    if options.json:
        print(json.dumps({"role": "worker", "findings": findings, "failures": failures,
                          "warnings": warnings}, indent=2))
    else:
        for finding in findings:
            _print_finding(finding)
    if not (failures or warnings and options.strict):
        return 0
    sys.stdout.flush()
    print(f"weir: this worker has {failures} failure{'s' * (failures != 1)} and {warnings} "
          f"warning{'s' * (warnings != 1)}", file=sys.stderr)
    return _EXIT_FAILURE


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="weir", description="Check a worker, and say how to fix what is wrong.",
                     epilog=f"Note: {_ONLY_DOCTOR}.")
    parser.add_argument("command", choices=["doctor"])
    parser.add_argument("--version", action="version", version=f"version: {__version__}")
    parser.add_argument("--role", choices=["worker"], help="what to check")
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument("--addr", metavar="HOST[:PORT]", help="the box (default WEIR_ADDR)")
    parser.add_argument("--job", help="the job (default WEIR_JOB)")
    parser.add_argument("--timeout", metavar="TIME", help="for each answer of a box")
    parser.add_argument("--measure", action="store_true", help="also time calls, on all ranks")
    parser.add_argument("--time", metavar="TIME", help="for each path that --measure times")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    return parser.parse_args(words)


def _examine(options: argparse.Namespace) -> list[dict[str, Any]]:
    try:
        library = ctypes.CDLL(find_built(_LIBRARY))
    except OSError as error:
        raise _Failure(f"cannot load the doctor: {error}; install pyweir again, without "
                       "WEIR_LIBRARY", _EXIT_FAILURE) from None
    library.last_error.restype, library.parse_duration.restype = c_char_p, c_bool

    def nanoseconds(name: str) -> int:
        text, value = getattr(options, name), c_uint64()
        if text is not None and not (library.parse_duration(os.fsencode(text), byref(value))
                                     and value):
            raise _Failure(f"--{name} takes a time such as 20ms, 5s or 2min, not '{text}'",
                           _EXIT_USAGE)
        return value.value

    findings: list[dict[str, Any]] = []
    take = _Take(lambda _, finding: findings.append(_describe(finding.contents)))
    addr, job = (None if one is None else os.fsencode(one) for one in (options.addr, options.job))
    exam = _Exam(addr, job, nanoseconds("timeout"), options.measure, nanoseconds("time"),
                 __version__.encode())
    if err := library.examine_worker(byref(_Findings(take)), byref(exam)):
        raise _Failure(_text(library.last_error()),
                       _EXIT_USAGE if err == -errno.EINVAL else _EXIT_FAILURE)
    return findings


def _describe(finding: _Finding) -> dict[str, Any]:
    described: dict[str, Any] = {
        "status": _VERDICTS[finding.verdict], "check": _text(finding.check),
        "subject": _text(finding.subject), "message": _text(finding.message),
        "fix": _text(finding.fix.command or None), "fix_on": _text(finding.fix.on)}
    for figure in finding.figures or ():
        if not figure.name:
            break
        described.setdefault("figures", {})[_text(figure.name)] = (
            round(figure.number, figure.decimals or None) if figure.text is None
            else _text(figure.text))
    return described


def _print_finding(finding: dict[str, Any]) -> None:
    head = f"{finding['status']:12} {finding['check']:15} "
    print(head + _defused(finding["message"]))
    if finding["fix"]:
        host = f" on {finding['fix_on']}" if finding["fix_on"] else ""
        print(" " * len(head) + _defused(f"fix{host}: {finding['fix']}"))


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


def _defused(text: str) -> str:
    """A finding may quote names that others chose, so it is made safe for a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
