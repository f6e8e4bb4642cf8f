"""A group's calls on one kind of device: sends each to the middlebox, or to Gloo or NCCL."""

import contextlib
import functools
import hashlib
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import Work

from ..handle import Handle
from ..pipeline import Call, Pipeline
from .collectives import Collectives, Share, tensors_of
from .engines import OPS, reduction
from .gloo import gather
from .joining import gather_bytes
from .recorder import Recorder
from .work import wait_for_gloo

Tensors = list[Tensor]
# Gloo or NCCL, whose methods have the names of a process group's.
Backend = Any


class DeviceGroup:
    """Has a process group's calls, in an order of its own. After a fallback, handle is None."""

    def __init__(self, recorder: Recorder, handle: Handle | None, gloo: Backend,
                 nccl: Backend | None = None, *, one_host: bool = False) -> None:
        self.handle, self.gloo, self.nccl = handle, gloo, nccl
        self.collectives = Collectives(gloo.rank(), gloo.size(), recorder, handle, gloo)
        self._nccl_is_faster = None if nccl and one_host else False  # None until the first call
        # The collectives that went straight to Gloo or NCCL, which a barrier must wait for.
        self._on_gloo: Pipeline | None = None
        self._last_on_nccl: Work | None = None

    # Through the middlebox.

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        if other := self._other_backend(tensors, _op(opts), takes_sparse=True):
            return self._call_tracked(other.allreduce, tensors, *_given(opts))
        return self.collectives.allreduce(tensors, _op(opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        if other := self._other_backend(tensors, _op(opts), takes_sparse=True):
            return self._call_tracked(other.allreduce_coalesced, tensors, *_given(opts))
        return self.collectives.allreduce(tensors, _op(opts))

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        if other := self._other_backend(tensors, _op(opts)):
            return self._call_tracked(other.reduce, tensors, opts)
        return self.collectives.reduce(tensors, _op(opts), opts.rootRank)

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = 0) -> Work:
        if other := self._other_backend(_listed(tensors)):
            return self._call_tracked(other.broadcast, tensors, opts)
        return self.collectives.broadcast(_listed(tensors), getattr(opts, "rootRank", opts))

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        if other := self._other_backend(_listed(inputs)):
            return self._call_tracked(other.allgather, outputs, inputs, *_given(opts))
        return self.collectives.allgather(_paired(inputs, outputs))

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors,
                            opts: Any = None) -> Work:
        """Unlike in allgather, outputs has a list for each rank."""
        if other := self._other_backend(inputs):
            return self._call_tracked(other.allgather_coalesced, outputs, inputs, *_given(opts))
        return self.collectives.allgather(_paired(inputs, zip(*outputs, strict=True)))

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        if other := self._other_backend([input]):
            return self._call_tracked(other._allgather_base, output, input, *_given(opts))
        return self.collectives.allgather([(input, [output])])

    def allgather_into_tensor_coalesced(self, outputs: Tensors, inputs: Tensors,
                                        opts: Any = None) -> Work:
        if self._other_backend(inputs):
            return _join_works([self._allgather_base(*pair, opts)
                                for pair in zip(outputs, inputs)])
        return self.collectives.allgather(_shares(inputs, outputs))

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        shares = _paired(outputs, inputs)
        if other := self._other_backend(tensors_of(shares), _op(opts)):
            return self._call_tracked(other.reduce_scatter, outputs, inputs, *_given(opts))
        return self.collectives.reduce_scatter(shares, _op(opts))

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        if other := self._other_backend([input], _op(opts)):
            return self._call_tracked(other._reduce_scatter_base, output, input, *_given(opts))
        return self.collectives.reduce_scatter([(output, [input])], _op(opts))

    def reduce_scatter_tensor_coalesced(self, outputs: Tensors, inputs: Tensors,
                                        opts: Any = None) -> Work:
        if self._other_backend(inputs, _op(opts)):
            return _join_works([self._reduce_scatter_base(*pair, opts)
                                for pair in zip(outputs, inputs)])
        return self.collectives.reduce_scatter(_shares(outputs, inputs), _op(opts))

    def barrier(self, timeout: timedelta | None, others: Sequence["DeviceGroup"]) -> Work:
        """Follows all this group's earlier collectives, wherever they went, and those of others."""
        for group in self, *others:
            if group._last_on_nccl:
                group._last_on_nccl.wait()  # only orders the caller's stream
        queues: list[Any] = [self._on_gloo, *(one for group in others
                                              for one in (group.collectives, group._on_gloo))]
        earlier = [call for one in queues if one for call in one.unfinished()]
        return self.collectives.barrier(earlier, timeout)

    # What a middlebox cannot speed up.

    def send(self, tensors: Tensors, peer: int, tag: int) -> Any:
        return self._direct(tensors).send(tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Any:
        return self._direct(tensors).recv(tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self._direct(tensors).recv_anysource(tensors, tag)

    def gather(self, outputs: list[Tensors], inputs: Tensors, *opts: Any) -> Work:
        return self._call_tracked(self._direct(_listed(inputs)).gather, outputs, inputs, *opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], *opts: Any) -> Work:
        return self._call_tracked(self._direct(_listed(outputs)).scatter, outputs, inputs, *opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, *opts: Any) -> Work:
        if (other := self._direct(inputs)) is not self.gloo:
            return self._call_tracked(other.alltoall, outputs, inputs, *opts)
        return self.collectives.alltoall(outputs, inputs)

    def alltoall_base(self, output: Tensor, input: Tensor, *splits_and_opts: Any) -> Work:
        return self._call_tracked(self._direct([input]).alltoall_base,
                                  output, input, *splits_and_opts)

    def gather_bytes(self, own: bytes) -> list[bytes]:
        return gather_bytes(own, functools.partial(gather, self.gloo))

    def close(self, patience: float | None = None) -> None:
        """Waits for the calls in flight, but aborts them after so many seconds."""
        self.collectives.close(patience)
        if self._on_gloo:
            self._on_gloo.close(patience)

    def _call_tracked(self, method: Any, *arguments: Any) -> Work:
        """Makes a collective call of Gloo's or NCCL's, so that a later barrier knows of it."""
        self.collectives.pipeline.require_open()
        if method.__self__ is self.gloo:
            # Pending callbacks and held calls may yet call Gloo, which must get those first.
            self.collectives.order.wait_for_turn()
        work: Work = method(*arguments)
        if method.__self__ is self.nccl:
            self._last_on_nccl = work or self._last_on_nccl
            return work
        if not self._on_gloo:
            # In the other pipeline, it would hold up the results of later calls.
            self._on_gloo = Pipeline(None)
            weakref.finalize(self, self._on_gloo.stop)
        self._on_gloo.submit(Call(lambda: functools.partial(_wait_ignoring_failure, work)))
        return work

    def _direct(self, tensors: Sequence[Tensor]) -> Backend:
        return self.nccl if self.nccl and tensors and tensors[0].is_cuda else self.gloo

    def _other_backend(self, tensors: Sequence[Tensor], op: Any = None, *,
                       takes_sparse: bool = False) -> Backend | None:
        """The backend that takes a call as it is, or None for Collectives to take it."""
        layouts = {torch.strided, torch.sparse_coo if takes_sparse and self.handle else None}
        if any(tensor.layout not in layouts for tensor in tensors):
            return self.gloo
        if not tensors or not tensors[0].is_cuda:
            return None
        possible = op is None or all(reduction(tensor, op).is_possible for tensor in tensors)
        if self.handle and possible and not self._prefers_nccl(tensors[0].device):
            return None
        return self._direct(tensors)

    def _prefers_nccl(self, device: torch.device) -> bool:
        """Within a host, NCCL copies from GPU to GPU, where Weir would go through host memory.

        But it refuses ranks that share a GPU, and only their first call shows which ones they use.
        """
        if self._nccl_is_faster is None:
            self.collectives.order.wait_for_turn()
            gpus = self.gather_bytes(hashlib.sha256(name_of_gpu(device).encode()).digest())
            self._nccl_is_faster = len(set(gpus)) == len(gpus)
        return self._nccl_is_faster


def name_of_gpu(device: torch.device) -> str:
    """Ranks may number the GPUs differently, but 1.13 has nothing better than the number."""
    return str(getattr(torch.cuda.get_device_properties(device), "uuid", device.index))


def _wait_ignoring_failure(work: Work) -> None:
    """The caller that made the call gets the failure, from its own wait()."""
    with contextlib.suppress(RuntimeError):
        wait_for_gloo(work)


def _op(opts: Any) -> Any:
    """A group's methods take options, or a bare operation, or neither."""
    return OPS["sum"] if opts is None else getattr(opts, "reduceOp", opts)


def _given(opts: Any) -> list[Any]:
    return [] if opts is None else [opts]


def _listed(tensors: Tensors | Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _paired(own: Tensors | Tensor, lists: Any) -> list[Share]:
    """Takes tensors and a list for each, or just one tensor and its list."""
    return [(own, lists)] if isinstance(own, Tensor) else list(zip(own, lists, strict=True))


def _shares(own: Tensors, wholes: Tensors) -> list[Share]:
    return _paired(own, [[whole] for whole in wholes])


def _join_works(works: list[Work]) -> Work:
    """Waiting for NCCL only orders streams, so this does not block."""
    for work in filter(None, works[:-1]):
        work.wait()
    return works[-1]
