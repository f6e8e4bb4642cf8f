"""The collectives that a middlebox can do, on tensors of any shape, stride and device."""

import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..handle import Handle, Precision, Reduction, Wait, check_precision
from ..library import CCoverage
from ..pipeline import SHORT_CALL_BYTES, Call, Pipeline, Start, finishing
from .engines import Engine, GlooEngine, WeirEngine, reduction
from .order import Order
from .recorder import Recorder, Shapes, joined_shape, shapes, show_in_profile
from .sparse import rows_of
from .staging import Staging, staging_for
from .work import FutureCall, WeirWork, started

# One rank's tensor, and the tensors that hold all ranks' end to end.
Share = tuple[Tensor, Sequence[Tensor]]
is_profiling = torch.autograd._profiler_enabled


class _Label(NamedTuple):
    """What the profiler and the flight recorder show of a call."""

    name: str
    inputs: Shapes
    outputs: Shapes


class Collectives:
    """Takes lists, as the coalesced forms do. Each member is a call to libweir of its own."""

    def __init__(self, rank: int, size: int, recorder: Recorder, handle: Handle | None,
                 gloo: Any = None) -> None:
        self._rank, self._size, self._recorder = rank, size, recorder
        self.order = Order()
        self._weir = WeirEngine(handle) if handle else None
        self._gloo = GlooEngine(gloo) if gloo else None
        self.pipeline = Pipeline(handle)
        weakref.finalize(self, self.pipeline.stop)

    def set_timeout(self, timeout: timedelta) -> None:
        self._recorder.timeout = timeout
        if self._weir:
            self._weir.set_timeout(timeout)

    def set_precision(self, precision: Precision) -> None:
        check_precision(precision)
        self.order.submit(Call(), partial(self.pipeline.set_precision, precision))

    def unfinished(self) -> list[Call]:
        # In this order, so that a call which passes from one to the other is not missed.
        return self.order.held() + self.pipeline.unfinished()

    def wait_for_all(self) -> None:
        for call in self.unfinished():
            if isinstance(call, FutureCall):
                WeirWork(self.pipeline, self.order, call).wait()

    def close(self, patience: float | None = None) -> None:
        """Waits for the calls in flight, but aborts them after so many seconds."""
        self.order.wait_for_turn(patience)
        self.pipeline.close(patience)

    # The short way, for a caller that waits and has plain tensors. Each does nothing and returns
    # False if it cannot, as with a bad argument, which the long way refuses on all ranks.

    def allreduce_at_once(self, tensor: Tensor, op: Any) -> bool:
        how = reduction(tensor, op)
        return how.is_possible and self._at_once("all_reduce", tensor, tensor,
                                                 WeirEngine.allreduce, tensor, how)

    def broadcast_at_once(self, tensor: Tensor, root: int) -> bool:
        return 0 <= root < self._size and self._at_once("broadcast", tensor, tensor,
                                                        WeirEngine.broadcast, tensor, root)

    def allgather_at_once(self, own: Tensor, whole: Tensor) -> bool:
        return self._is_part(own, whole) and self._at_once("all_gather", own, whole,
                                                           WeirEngine.allgather, own, whole)

    def reduce_scatter_at_once(self, own: Tensor, whole: Tensor, op: Any) -> bool:
        how = reduction(own, op)
        return how.is_possible and self._is_part(own, whole) and self._at_once(
            "reduce_scatter", whole, own, WeirEngine.reduce_scatter, whole, own, how)

    # The long way.

    def allreduce(self, tensors: Sequence[Tensor], op: Any) -> WeirWork:
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging(tensors)
            for tensor in tensors:
                plan = self._plan_rows if tensor.is_sparse else self._plan_allreduce
                starts.append(plan(staging, tensor, reduction(tensor, op)))
        return self._submit(_in_place("all_reduce", tensors), staging, starts, tensors,
                            blocks=any(tensor.is_sparse for tensor in tensors))

    def average_quorum(self, tensor: Tensor, coverage: CCoverage) -> WeirWork:
        assert self._weir
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging([tensor])
            buffer = staging.flat([tensor], read=True, write=True)
            starts.append(partial(self._weir.average_quorum, buffer, coverage))
        return self._submit(_in_place("all_reduce", [tensor]), staging, starts, [tensor])

    def average_coded(self, partitions: Sequence[Tensor | None], output: Tensor,
                      coverage: CCoverage) -> WeirWork:
        assert self._weir
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging([output])
            sources = [None if one is None else staging.flat([one], read=True)
                       for one in partitions]
            starts.append(partial(self._weir.average_coded, sources,
                                  staging.flat([output], write=True), coverage))
        return self._submit(_in_place("all_reduce", [output]), staging, starts, [output])

    def catch_up(self, output: Tensor, coverage: CCoverage) -> WeirWork:
        assert self._weir
        staging = staging_for([output])
        start = partial(self._weir.catch_up, staging.flat([output], write=True), coverage)
        return self._submit(_in_place("all_reduce", [output]), staging, [start], [output],
                            blocks=True)

    def reduce(self, tensors: Sequence[Tensor], op: Any, root: int) -> WeirWork:
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging(tensors, root)
            for tensor in tensors:
                how = reduction(tensor, op)
                buffer = staging.flat([tensor], read=True, write=root == self._rank)
                starts.append(partial(self._engine(how).reduce, buffer, how, root))
        return self._submit(_in_place("reduce", tensors), staging, starts, tensors)

    def broadcast(self, tensors: Sequence[Tensor], root: int) -> WeirWork:
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging(tensors, root)
            for tensor in tensors:
                buffer = staging.flat([tensor], read=root == self._rank, write=root != self._rank)
                starts.append(partial(self._engine().broadcast, buffer, root))
        return self._submit(_in_place("broadcast", tensors), staging, starts, tensors)

    def reduce_scatter(self, shares: Sequence[Share], op: Any) -> WeirWork:
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging(tensors_of(shares))
            for own, whole in shares:
                how = reduction(own, op)
                engine = self._engine(how)
                if self._is_even(own, whole):
                    starts.append(partial(engine.reduce_scatter, staging.flat(whole, read=True),
                                          staging.flat([own], write=True), how))
                    continue
                for root, part in enumerate(whole):
                    buffer = (staging.buffer_between(part, own) if root == self._rank
                              else staging.flat([part], read=True))
                    starts.append(partial(engine.reduce, buffer, how, root))
        owns = [own for own, _ in shares]
        label = _Label("reduce_scatter", _wholes(shares), shapes(owns))
        return self._submit(label, staging, starts, owns)

    def allgather(self, shares: Sequence[Share]) -> WeirWork:
        starts: list[Start] = []
        with self.pipeline.checking_arguments():
            staging = self._staging(tensors_of(shares))
            engine = self._engine()
            for own, whole in shares:
                if self._is_even(own, whole):
                    starts.append(partial(engine.allgather, staging.flat([own], read=True),
                                          staging.flat(whole, write=True)))
                    continue
                for root, part in enumerate(whole):
                    buffer = (staging.buffer_between(own, part) if root == self._rank
                              else staging.flat([part], write=True))
                    starts.append(partial(engine.broadcast, buffer, root))
        label = _Label("all_gather", shapes([own for own, _ in shares]), _wholes(shares))
        return self._submit(label, staging, starts, [part for _, whole in shares for part in whole])

    def barrier(self, earlier: Sequence[Call], timeout: timedelta | None) -> WeirWork:
        """Follows the calls of other pipelines in earlier. timeout replaces the group's."""
        label, staging = _in_place("barrier", []), staging_for([])
        if self._weir:
            return self._submit(label, staging, [partial(self._weir.barrier, timeout)], [],
                                after=earlier)
        assert self._gloo
        starts: list[Start] = [partial(self._gloo.barrier, timeout)]
        if wait := finishing(earlier):
            starts.append(started(wait))
        return self._submit(label, staging, starts, [])

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> WeirWork:
        """Through Gloo, whose own form for lists is absent or takes only parts of one size."""
        assert self._gloo
        if not len(outputs) == len(inputs) == self._size:
            raise ValueError(f"an all-to-all among {self._size} ranks needs as many inputs and "
                             f"outputs, not {len(inputs)} and {len(outputs)}")
        _require_one_type([*inputs, *outputs])
        staging = staging_for([*inputs, *outputs])
        sent, received = ([part.numel() * part.element_size() for part in parts]
                          for parts in (inputs, outputs))
        start = partial(self._gloo.alltoall, staging.flat(inputs, read=True),
                        staging.flat(outputs, write=True), sent, received)
        label = _Label("all_to_all", shapes(inputs), shapes(outputs))
        return self._submit(label, staging, [start], outputs)

    def _at_once(self, name: str, input: Tensor, output: Tensor, start: Callable[..., Wait],
                 *arguments: Any) -> bool:
        if not self._weir or self.order.queue or self.pipeline.unfinished():
            return False
        inputs: Shapes = [(input.shape, input.dtype)]
        outputs = inputs if output is input else shapes([output])
        record, failed = self._recorder.begin(name, inputs, outputs), True
        try:
            self.pipeline.run(partial(start, self._weir, *arguments))
            failed = False
        finally:
            if record:
                record.end(failed)
        return True

    def _is_part(self, own: Tensor, whole: Tensor) -> bool:
        return own.dtype is whole.dtype and own.numel() * self._size == whole.numel()

    def _plan_allreduce(self, staging: Staging, tensor: Tensor, how: Reduction) -> Start:
        buffer = staging.flat([tensor], read=True, write=True)
        return partial(self._engine(how).allreduce, buffer, how)

    def _plan_rows(self, staging: Staging, tensor: Tensor, how: Reduction) -> Start:
        assert self._weir
        how.require()
        ids, values = (staging.flat([part], read=True) for part in rows_of(tensor))
        return partial(self._weir.allreduce_rows, ids, values, tensor, how)

    def _engine(self, how: Reduction | None = None) -> Engine:
        if self._weir and (how is None or how.is_possible):
            return self._weir
        if how and how.op != "product":
            how.require()
        assert self._gloo
        return self._gloo

    def _is_even(self, own: Tensor, whole: Sequence[Tensor]) -> bool:
        """Whether all ranks' parts have one size. Raises if own is not this rank's part."""
        _require_one_type([own, *whole])
        counts = [part.numel() for part in whole]
        if counts == [own.numel() * self._size]:
            return True
        if len(counts) != self._size or counts[self._rank] != own.numel():
            raise ValueError(f"rank {self._rank} of {self._size} has {own.numel()} elements, which "
                             f"is not its part of tensors with {counts}")
        return len(set(counts)) == 1

    def _staging(self, tensors: Sequence[Tensor], root: int = 0) -> Staging:
        if not 0 <= root < self._size:
            raise ValueError(f"there is no root {root}: ranks go from 0 to {self._size - 1}")
        return staging_for(tensors)

    def _submit(self, label: _Label, staging: Staging, starts: list[Start],
                result: Sequence[Tensor], *, blocks: bool = False,
                after: Sequence[Call] = ()) -> WeirWork:
        self.pipeline.require_open()
        writers = [call for call in self.unfinished()
                   if isinstance(call, FutureCall) and staging.must_follow(call.written)]
        ready = staging.seal(finishing([*after, *writers]))
        uses_gloo = any(map(_is_gloos, starts))
        # Gloo shows its own calls in the profiler and the flight recorder.
        record = None if uses_gloo else self._recorder.begin(*label)
        call = FutureCall(self.order, staging, None if uses_gloo else ready, starts, list(result),
                          record)
        is_profiled = not uses_gloo and is_profiling()
        if is_profiled:
            show_in_profile(label.name, call.future())
        keep = (not (uses_gloo or is_profiled or self.order.queue)
                and sum(span.end - span.start for span in staging.written) <= SHORT_CALL_BYTES)

        def launch() -> None:
            if uses_gloo:
                # Gloo pairs calls in the order that it gets them, and gets some straight from the
                # caller. So those from here must not wait in the pipeline.
                if ready:
                    ready()
                call.start_early(_is_gloos)
            self.pipeline.submit(call, blocks=blocks, keep=keep)

        self.order.submit(call, launch, after=writers)
        self.pipeline.finish_if_nested(call)
        return WeirWork(self.pipeline, self.order, call)


def _in_place(name: str, tensors: Sequence[Tensor]) -> _Label:
    both = shapes(tensors)
    return _Label(name, both, both)


def _wholes(shares: Sequence[Share]) -> Shapes:
    return [shape for _, whole in shares for shape in joined_shape(whole)]


def _is_gloos(start: Start) -> bool:
    """Whether it is a partial() of one of GlooEngine's methods."""
    method = getattr(start, "func", None)
    return isinstance(getattr(method, "__self__", None), GlooEngine)


def _require_one_type(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise TypeError(f"a call's tensors must have one type, not {tensors[0].dtype} and "
                            f"{tensor.dtype}")


def tensors_of(shares: Sequence[Share]) -> list[Tensor]:
    return [tensor for own, whole in shares for tensor in (own, *whole)]
