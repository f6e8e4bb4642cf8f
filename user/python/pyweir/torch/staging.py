"""Gives a call's tensors the form that libweir takes: flat, contiguous and in host memory."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..handle import Wait
from .compat import is_cpu

_CPU = torch.device("cpu")


class Span(NamedTuple):
    """The addresses from a tensor's first element to the end of its last."""

    start: int
    end: int
    in_place: bool  # libweir is given this memory, and not a copy


class Staging:
    """For one call. A tensor that has the right form already is used where it lies."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.written: list[Span] = []
        self._used: list[Span] = []
        self._inputs: list[tuple[Tensor, Tensor]] = []
        self._outputs: list[tuple[Tensor, Tensor]] = []

    def flat(self, tensors: Sequence[Tensor], *, read: bool = False, write: bool = False) -> Tensor:
        """One buffer for the tensors, which the call will read, write, or both."""
        # Like Gloo's, these writes are no business of autograd's.
        tensors = [tensor.data for tensor in tensors]
        in_place = len(tensors) == 1 and is_plain(tensors[0])
        self._record_use(tensors, write=write, in_place=in_place)
        if in_place:
            # view(-1) would keep a lone element's stride, which then forbids a view as bytes.
            return tensors[0].as_strided([tensors[0].numel()], [1])
        buffer = self._allocate(sum(tensor.numel() for tensor in tensors), tensors[0].dtype)
        for tensor, part in _parts(buffer, tensors):
            if read:
                self._inputs.append((tensor, part))
            if write:
                self._outputs.append((tensor, part))
        return buffer

    def buffer_between(self, source: Tensor, target: Tensor) -> Tensor:
        """A buffer for a call in place, which starts as source and ends up in target."""
        buffer = self._allocate(source.numel(), source.dtype)
        self._record_use([source.data], write=False)
        self._record_use([target.data], write=True)
        self._inputs.append((source.data, buffer.view(source.shape)))
        self._outputs.append((target.data, buffer.view(target.shape)))
        return buffer

    def must_follow(self, written: list[Span]) -> bool:
        """Whether an earlier call writes what this one uses, in a way that libweir cannot see."""
        for theirs in written:
            for own in self._used:
                if (own.start < theirs.end and theirs.start < own.end
                        and not (own.in_place and theirs.in_place)):
                    return True
        return False

    def seal(self, earlier: Wait | None) -> Wait | None:
        """Copies the inputs, after earlier. If they are not there yet, returns what waits."""
        if not earlier:
            return self._copy_inputs()

        def wait() -> None:
            assert earlier
            earlier()
            self._enter_thread()
            with torch.inference_mode():
                copied = self._copy_inputs()
            if copied:
                copied()

        return wait

    def deliver(self) -> None:
        if not self._outputs:
            return
        # Only this mode may write to a tensor that was made in it, and it may write to any.
        with torch.inference_mode():
            for tensor, part in self._outputs:
                tensor.copy_(part, non_blocking=self.device.type == "cuda")

    def _allocate(self, count: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(count, dtype=dtype, device="cpu")

    def _copy_inputs(self) -> Wait | None:
        for tensor, part in self._inputs:
            part.copy_(tensor)
        return None

    def _enter_thread(self) -> None:
        """Prepares a thread other than the caller's to use the device."""

    def _record_use(self, tensors: Sequence[Tensor], *, write: bool,
                    in_place: bool = False) -> None:
        # A subclass may have no memory of its own.
        spans = [_span(one, in_place) for one in tensors if type(one) is Tensor and one.numel()]
        self._used += spans
        if write:
            self.written += spans


class CudaStaging(Staging):
    """Copies through pinned memory, on side streams, without making the caller wait.

    The copy to the host follows all that the caller's stream held when the call was made. The copy
    back is over before the call counts as finished, so any stream may then use the result. The
    tensors are held until then, which keeps the caching allocator from handing them out again.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._to_host, self._to_device = _side_streams(device)
        self._to_host.wait_stream(torch.cuda.current_stream(device))

    def deliver(self) -> None:
        self._enter_thread()
        with torch.cuda.stream(self._to_device):
            super().deliver()
        _record_event(self._to_device).synchronize()

    def _allocate(self, count: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(count, dtype=dtype, device="cpu", pin_memory=True)

    def _copy_inputs(self) -> Wait | None:
        with torch.cuda.stream(self._to_host):
            for tensor, part in self._inputs:
                # copy_() would change the signs on the host, before the values have arrived there.
                part.copy_(tensor.resolve_conj().resolve_neg(), non_blocking=True)
        copied = _record_event(self._to_host)

        def wait() -> None:
            self._enter_thread()
            copied.synchronize()

        return wait

    def _enter_thread(self) -> None:
        # A new thread starts out on device 0, and would make a context there.
        torch.cuda.set_device(self.device)


def staging_for(tensors: Sequence[Tensor]) -> Staging:
    if all(map(is_cpu, tensors)):
        return Staging(_CPU)
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1:
        raise ValueError("a call's tensors must be on one device, not on "
                         + " and ".join(sorted(map(str, devices))))
    device = devices.pop()
    if device.type != "cuda":
        raise ValueError(f"tensors must be on the CPU or on CUDA, not on {device}")
    return CudaStaging(device)


def is_plain(tensor: Tensor) -> bool:
    """Whether the memory at data_ptr() holds the values, in order."""
    return (type(tensor) is Tensor and is_cpu(tensor) and tensor.layout is torch.strided
            and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def _span(tensor: Tensor, in_place: bool) -> Span:
    elements = tensor.numel() if in_place else 1 + sum(
        (length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    start = tensor.data_ptr()
    return Span(start, start + elements * tensor.element_size(), in_place)


def _parts(buffer: Tensor, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    offset = 0
    for tensor in tensors:
        yield tensor, buffer[offset:offset + tensor.numel()].view(tensor.shape)
        offset += tensor.numel()


@functools.cache
def _side_streams(device: torch.device) -> tuple[Any, Any]:
    """One each way, so that a result never queues behind a copy that waits for backward."""
    return torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device, priority=-1)


def _record_event(stream: Any) -> Any:
    # Waiting for any other kind of event spins on a core.
    return stream.record_event(torch.cuda.Event(blocking=True))
