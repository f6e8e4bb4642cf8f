"""Opens a communicator on all of a group's ranks, or on none. libweir decides in which form."""

import errno
import json
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..handle import Handle
from ..library import WeirError, load

JOIN_SECONDS = 10.0
_LAUNCH_BYTES = 16
_UNKNOWN_HOST = bytes(8)
_REPORT_BYTES = 4096
_REASON_LENGTH = 320  # fits a report even if JSON escapes every character

# Gives every rank the byte tensors of all, by some way other than Weir.
Gather = Callable[[Tensor], list[Tensor]]


class FallbackWarning(RuntimeWarning):
    """The middlebox could not be used, and the job goes on without it."""


class Launch(NamedTuple):
    """What the ranks find out together before they join, as in struct weir_comm_opts."""

    name: str
    host_ranks: int


class _Report(NamedTuple):
    code: int
    reason: str
    may_fall_back: bool


def join_seconds() -> float | None:
    """None leaves it to libweir, which reads the variable."""
    return None if os.environ.get("WEIR_JOIN_TIMEOUT") else JOIN_SECONDS


def join_together(join: Callable[[Launch], Handle], rank: int, gather: Gather, who: str,
                  instead: str) -> tuple[Handle | None, Launch]:
    """Gives a handle on every rank, or None on every rank, or raises on every rank."""
    # This also waits for all: ranks may arrive minutes apart, and the join's timeout is for the
    # middlebox alone.
    launch = _describe_launch(gather)
    handle, report = _attempt(lambda: join(launch))
    try:
        reports = _exchange(report, gather)
    except BaseException:
        if handle:
            handle.close()
        raise
    failed = [number for number, one in enumerate(reports) if one.code]
    if not failed:
        return handle, launch
    if handle:
        handle.close()

    # The ranks that merely waited for another have the least to tell.
    culprit = min(failed, key=lambda number: "still waiting" in reports[number].reason)
    why = f"rank {culprit}: {reports[culprit].reason}"
    if not all(one.may_fall_back for one in reports):
        raise WeirError(reports[culprit].code, f"{who} cannot use Weir's middlebox ({why})")
    if rank == 0:
        warnings.warn(f"{who} cannot use Weir's middlebox, and uses {instead} instead ({why}). "
                      "Set WEIR_FALLBACK=0 to make this an error.", FallbackWarning)
    return None, launch


def _describe_launch(gather: Gather) -> Launch:
    """These ranks have the name, and no others. It is new each time, which a key in their store
    would not be: that can outlast a restart by torchrun.
    """
    try:
        host = load().weir_host_id().to_bytes(len(_UNKNOWN_HOST), "little")
    except WeirError:
        # The join will say why. Until then, the other ranks must not take this for another host.
        host = _UNKNOWN_HOST
    answers = gather_bytes(os.urandom(_LAUNCH_BYTES) + host, gather)
    return Launch(answers[0][:_LAUNCH_BYTES].hex(),
                  sum(answer[_LAUNCH_BYTES:] in (host, _UNKNOWN_HOST) for answer in answers))


def _attempt(join: Callable[[], Handle]) -> tuple[Handle | None, _Report]:
    setting = os.environ.get("WEIR_FALLBACK") or "1"
    try:
        if setting not in ("0", "1"):
            raise ValueError(f"WEIR_FALLBACK is {setting!r}, not 0 or 1")
        handle = join()
        # torch.distributed promises sums over all ranks, whatever the job allows.
        handle.use_quorum(False)
        return handle, _Report(0, "", setting == "1")
    except WeirError as error:
        return None, _Report(error.errno, str(error)[:_REASON_LENGTH], setting == "1")
    except ValueError as error:
        return None, _Report(errno.EINVAL, str(error)[:_REASON_LENGTH], False)


def _exchange(report: _Report, gather: Gather) -> list[_Report]:
    texts = gather_bytes(json.dumps(report).encode().ljust(_REPORT_BYTES), gather)
    return [_Report(*json.loads(text)) for text in texts]


def gather_bytes(own: bytes, gather: Gather) -> list[bytes]:
    parts = gather(torch.frombuffer(bytearray(own), dtype=torch.uint8))
    return [bytes(part.tolist()) for part in parts]
