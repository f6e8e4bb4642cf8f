"""Shows libweir's calls in PyTorch's profiler, and in the dumps of its flight recorder.

PyTorch lets only its own backends write to the flight recorder. So Weir keeps the same facts in a
ring of its own, and merges them into each dump.
"""

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from .compat import HAS_FLIGHT_RECORDER

# PyTorch's variables, and its default.
_RING_LENGTH = int(os.environ.get("TORCH_FR_BUFFER_SIZE")
                   or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE") or 2000)
# PyTorch numbers its backends from 0.
_FIRST_ID = 1 << 20
_profiler: Any = getattr(torch._C, "_profiler")

Shapes = list[tuple[Sequence[int], torch.dtype]]


class Record:
    """One call. It refers to no tensor."""

    __slots__ = ("recorder", "name", "number", "sequence", "inputs", "outputs", "stack", "thread",
                 "created", "ended", "failed")

    def __init__(self, recorder: "Recorder", name: str, inputs: Shapes, outputs: Shapes) -> None:
        self.recorder, self.name, self.inputs, self.outputs = recorder, name, inputs, outputs
        self.number, self.sequence = next(_numbers), next(recorder.sequence)
        self.stack = _profiler.gather_traceback(True, False, False)
        self.thread = threading.current_thread()
        self.created, self.ended, self.failed = time.time_ns(), 0, False

    def end(self, failed: bool) -> None:
        self.ended, self.failed = time.time_ns(), failed


_ring: deque[Record] = deque(maxlen=max(_RING_LENGTH, 0) if HAS_FLIGHT_RECORDER else 0)
_numbers, _ids = itertools.count(), itertools.count(_FIRST_ID)


class Recorder:
    """For one communicator of the group with that name, description and global ranks."""

    def __init__(self, name: str, description: str, ranks: Sequence[int]) -> None:
        self.group, self.ranks = (name, description), list(ranks)
        self.id, self.sequence, self.timeout = next(_ids), itertools.count(1), timedelta(0)

    def begin(self, name: str, inputs: Shapes, outputs: Shapes) -> Record | None:
        if not _ring.maxlen:
            return None
        _ring.append(record := Record(self, name, inputs, outputs))
        return record


def shapes(tensors: Sequence[Tensor]) -> Shapes:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def joined_shape(parts: Sequence[Tensor]) -> Shapes:
    """As Gloo and NCCL have it, all ranks' parts count as one tensor."""
    return shapes(parts) if len(parts) == 1 else [([sum(map(Tensor.numel, parts))], parts[0].dtype)]


def show_in_profile(name: str, future: Any) -> None:
    """As a span from now until the future completes."""
    span: Any = torch.autograd.profiler.record_function(f"weir:{name}")
    with span:
        span._call_end_callbacks_on_future(future)


def merge_into(dump: dict[str, Any], *, stacks: bool, only_active: bool) -> dict[str, Any]:
    records = list(_ring.copy())
    for record in records:
        name, description = record.recorder.group
        dump.setdefault("pg_config", {})[name] = {
            "name": name, "desc": description, "ranks": str(record.recorder.ranks)}
        status = dump.setdefault("pg_status", {}).setdefault(
            str(record.recorder.id), {"last_completed_collective": -1})
        status["last_enqueued_collective"] = status["last_started_collective"] = record.sequence
        if record.ended and not record.failed:
            status["last_completed_collective"] = record.sequence
    if not records or "entries" not in dump:
        return dump
    records = [one for one in records if not (only_active and one.ended)]
    ours = [_entry(record) for record in records]
    if stacks:
        for entry, frames in zip(ours, _profiler.symbolize_tracebacks([r.stack for r in records])):
            entry["frames"] = frames
    # Those without a group's name are Weir's own calls to Gloo, while it made the group.
    theirs = [entry for entry in dump["entries"] if entry["process_group"][0]]
    dump["entries"] = _interleaved(ours, theirs)
    return dump


def _interleaved(*streams: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In order of time, and numbered as if the two had always shared one counter."""
    counts = [stream[0]["record_id"] if stream else 0 for stream in streams]
    merged = sorted(((entry, which) for which, stream in enumerate(streams) for entry in stream),
                    key=lambda pair: int(pair[0]["time_created_ns"]))
    for entry, which in merged:
        counts[which] = entry["record_id"] + 1
        entry["record_id"] = sum(counts) - 1
    return [entry for entry, _ in merged]


def _entry(record: Record) -> dict[str, Any]:
    completed = record.ended and not record.failed
    entry = {
        "record_id": record.number, "pg_id": record.recorder.id,
        "process_group": record.recorder.group,
        "thread_name": record.thread.name, "thread_id": str(record.thread.ident),
        "collective_seq_id": record.sequence, "p2p_seq_id": 0, "op_id": record.sequence,
        # torchfrtrace refuses a whole dump if a name starts with a backend that it does not know.
        "profiling_name": f"gloo:{record.name} (weir)",
        "state": "completed" if completed else "started", "retired": bool(record.ended),
        "time_created_ns": record.created, "time_discovered_started_ns": record.created,
        "time_discovered_completed_ns": record.ended if completed else None,
        "timeout_ms": record.recorder.timeout // timedelta(milliseconds=1), "is_p2p": False}
    for side, tensors in ("input", record.inputs), ("output", record.outputs):
        entry[f"{side}_sizes"] = [list(shape) for shape, _ in tensors]
        # As C++ spells them: torch.FloatTensor is Float.
        entry[f"{side}_dtypes"] = [
            torch.empty(0, dtype=dtype, device="cpu").type()[len("torch."):-len("Tensor")]
            for _, dtype in tensors]
    return entry
