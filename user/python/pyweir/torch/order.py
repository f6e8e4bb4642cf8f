"""Gives the calls that futures' callbacks make the same place in the order on every rank.

A callback runs when its future completes, and on one rank that is before the program's next call
and on another after it. So attaching a callback takes a turn in the order: the callback's calls go
there, and the program's later calls are held, without blocking it, until the callback has returned.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..pipeline import Call, Pipeline

Launch = Callable[[], None]


class _Origin(NamedTuple):
    """The call that a future comes from, however many callbacks lie between."""

    order: "Order"
    pipeline: Pipeline
    call: "weakref.ref[Call]"  # which holds the future


_origins: "weakref.WeakKeyDictionary[Any, _Origin]" = weakref.WeakKeyDictionary()


class _Turn:
    """A callback's place in the queue."""


class _Thread(threading.local):
    runs_callbacks = False
    turn: _Turn | None = None


class Order:
    """Stands before one pipeline. While no callback is pending, calls pass straight through."""

    def __init__(self) -> None:
        self.queue: list[Call | _Turn] = []
        self._launches: dict[Call, Launch] = {}
        self._lock = threading.RLock()
        self._thread = _Thread()

    def held(self) -> list[Call]:
        return [one for one in self.queue[:] if isinstance(one, Call)]

    def submit(self, call: Call, launch: Launch, after: Sequence[Call] = ()) -> None:
        """Calls launch, which gives the call to the pipeline, in turn and behind those in after."""
        if not self.queue:
            return launch()
        with self._lock:
            turn, place = self._thread.turn, len(self.queue)
            if turn and not any(one in self._launches for one in after):
                place = self.queue.index(turn)
            self._launches[call] = launch
            self.queue.insert(place, call)
            self._release()
            self.hurry(call)

    def hurry(self, call: Call) -> None:
        """A callback that waits for a held call holds up the very turns that it is held for."""
        if self.queue and self._thread.runs_callbacks:
            with self._lock:
                self._release(through=call)

    def wait_for_turn(self, patience: float | None = None) -> None:
        """Blocks until a call made now would not be held."""
        if self.queue:
            marker = Call()
            self.submit(marker, marker.announce)
            marker.done.wait(patience)

    def watch(self, future: Any, pipeline: Pipeline, call: Call) -> None:
        """From now on the callbacks of this future, which is the call's, take turns."""
        _origins[future] = _Origin(self, pipeline, weakref.ref(call))

    def runs_callbacks(self) -> bool:
        return self._thread.runs_callbacks

    @contextlib.contextmanager
    def running_callbacks(self) -> Iterator[None]:
        before, self._thread.runs_callbacks = self._thread.runs_callbacks, True
        try:
            yield
        finally:
            self._thread.runs_callbacks = before

    def _attach(self, attach: Callable[..., Any], future: Any, callback: Callable[..., Any]) -> Any:
        turn = _Turn()
        attaching: int | None = threading.get_ident()

        def run_in_turn(done: Any) -> Any:
            # If the future has completed meanwhile, this is simply the program's next statement.
            if attaching == threading.get_ident():
                self._end(turn)
                return callback(done)
            outer, self._thread.turn = self._thread.turn, turn
            try:
                return callback(done)
            finally:
                self._thread.turn = outer
                self._end(turn)

        with self._lock:
            self.queue.append(turn)
        try:
            child = attach(future, run_in_turn)
        finally:
            attaching = None
        if child is not None:
            _origins[child] = _origins[future]
        return child

    def _end(self, turn: _Turn) -> None:
        with self._lock:
            self.queue.remove(turn)
            self._release()

    def _release(self, through: Call | None = None) -> None:
        """Launches the calls before the first turn, and with through, all up to that one."""
        behind_a_turn = False
        for one in self.queue[:]:
            behind_a_turn = behind_a_turn or isinstance(one, _Turn)
            if behind_a_turn and through not in self._launches:
                return
            if isinstance(one, Call) and one in self._launches:
                self._launch(one)

    def _launch(self, call: Call) -> None:
        """The call stays in the queue meanwhile, or submit() would let another overtake it."""
        try:
            self._launches.pop(call)()
        except Exception as error:
            call.error = error
            call.begin()
            call.announce()
        finally:
            self.queue.remove(call)


def attach_in_turn(attach: Callable[..., Any], future: Any, callback: Callable[..., Any]) -> Any:
    """Stands in for attach, which is a future's then() or add_done_callback()."""
    origin = _origins.get(future)
    if origin is None or future.done():
        return attach(future, callback)
    return origin.order._attach(attach, future, callback)


def wait_for_future(wait: Callable[..., Any], future: Any) -> Any:
    """Stands in for a future's wait(). A callback is on the only thread that completes futures."""
    if (origin := _origins.get(future)) and (call := origin.call()):
        origin.order.hurry(call)
        origin.pipeline.finish_if_nested(call)
    return wait(future)
