"""Starts a communicator's calls in order, and sees them to their end on a thread of its own.

Callers therefore wait in Python, where Ctrl-C reaches them, and a call's buffers live until libweir
is done with them even if the caller forgets the call. Waking that thread and being woken by it
take longer than a small call, so a caller first tries to see its call to the end itself.
"""

import atexit
import errno
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from .handle import Handle, Precision, Started, Wait, check_precision
from .library import WeirError

# How long unfinished calls may hold up a process that is on its way out.
GRACE_SECONDS = 2.0
# A forgotten call that is kept from the waiter keeps its buffers, so only short ones should be.
SHORT_CALL_BYTES = 1 << 16
# How long a caller waits inside libweir, where Ctrl-C cannot reach it, until the waiter takes over.
_OWN_WAIT_MS = 20

Start = Callable[[], Wait]


class Flag:
    """A threading.Event that is never cleared. Making and setting one costs microseconds less."""

    __slots__ = "_is_set", "_sleepers"

    def __init__(self) -> None:
        self._is_set = False
        self._sleepers: list[threading.Event] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for sleeper in tuple(self._sleepers):
            sleeper.set()

    def wait(self, timeout: float | None = None) -> bool:
        if self._is_set:
            return True
        self._sleepers.append(sleeper := threading.Event())
        try:
            # A set() that has missed the sleeper has set the flag by now.
            return self._is_set or sleeper.wait(timeout)
        finally:
            self._sleepers.remove(sleeper)


class Call:
    """One collective as its caller sees it. It may take several of libweir's."""

    def __init__(self, *starts: Start, ready: Wait | None = None,
                 deliver: Callable[[], None] | None = None) -> None:
        """ready blocks until the input is in place; deliver hands over the output."""
        self.ready = ready
        self.error: Exception | None = None
        self.begun = Flag()
        self.done = Flag()
        self._starts = starts
        self._deliver = deliver
        self._waits: list[Wait] = []
        self._finishing = threading.Lock()

    def begin(self) -> None:
        for start in self._starts:
            if not self.error:
                self._attempt(lambda: self._waits.append(start()))
        self.begun.set()

    def prepare(self) -> None:
        if self.ready:
            self._attempt(self.ready)

    def ends_within(self, milliseconds: int) -> bool:
        """Whether finish() would not block, after waiting up to so long for libweir."""
        # Without the lock another thread could finish the call, which frees what is looked at here.
        with self._finishing:
            waits = [wait for wait in self._waits if isinstance(wait, Started)]
            # libweir's calls end in order.
            return len(waits) == len(self._waits) and (
                not waits or waits[-1].ends_within(milliseconds))

    def finish(self) -> None:
        """Returns once the output is in place. Any thread may call this, any number of times."""
        self.begun.wait()
        with self._finishing:
            # Each leaves the list first, so that none is called again after a Ctrl-C.
            while self._waits:
                self._attempt(self._waits.pop(0))
            if self._deliver and not self.error:
                self._attempt(self._deliver)
            self._starts, self._deliver, self.ready = (), None, None

    def announce(self) -> None:
        self.done.set()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self.error = self.error or error


class _Checking:
    """Every call passes here, and a class costs it less than contextlib.contextmanager would."""

    def __init__(self, refuse: Callable[[], None]) -> None:
        self._refuse = refuse

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, (TypeError, ValueError)):
            self._refuse()


class Pipeline:
    """Owns its handle, if it has one, and closes it after the last call."""

    def __init__(self, handle: Handle | None) -> None:
        self._handle = handle
        self._process = os.getpid()
        # Reentrant, since the garbage collector may call stop() anywhere.
        self._lock = threading.RLock()
        self._stopping = False
        self._ended = threading.Event()
        self._unfinished: dict[Call, None] = {}  # in order
        self._held_back = 0
        self._kept: Call | None = None  # the last call, if the waiter has not been given it
        self._checking = _Checking(self._refuse)
        self._to_begin: SimpleQueue[Call | None] = SimpleQueue()
        self._to_finish: SimpleQueue[Call | None] = SimpleQueue()
        self._starter: threading.Thread | None = None
        self._waiter = _spawn("waiter", self._finish_calls)
        _running.add(self)

    def submit(self, call: Call, *, blocks: bool = False, keep: bool = False) -> None:
        """If the call's starts may block, they run in the background and hold back later calls.

        With keep, the call need not be announced before wait() or hand_over() is called.
        """
        self.require_open()
        with self._lock:
            self.require_open()
            self.hand_over()
            self._unfinished[call] = None
            if held_back := blocks or call.ready or self._held_back:
                self._starter = self._starter or _spawn("starter", self._begin_calls)
                self._held_back += 1
                self._to_begin.put(call)
            else:
                call.begin()
            if keep and len(self._unfinished) == 1 and not (held_back or self._stopping):
                self._kept = call
            else:
                self._to_finish.put(call)

    def run(self, start: Start) -> None:
        """Makes a call and waits for it. start makes one of the handle's, and holds its buffers.

        It is submit() and wait(), but makes no Call unless it has to wait long or is interrupted.
        """
        self.require_open()
        with self._lock:
            if self._unfinished or self._stopping or not self._handle:
                self.submit(call := Call(start))
            else:
                # libweir writes straight into this, so that no Ctrl-C can lose track of the call.
                started = Started()
                try:
                    self._handle.deferred = started
                    start()
                    if started.ends_within(_OWN_WAIT_MS):
                        return started()
                finally:
                    self._handle.deferred = None
                    if started.work:
                        self.submit(call := Call(functools.partial(_resume, started, start)))
        self.wait(call)

    def hand_over(self) -> None:
        """Gives the waiter the call that was kept from it, if there is one."""
        if self._kept:
            with self._lock:
                if self._kept in self._unfinished:
                    self._to_finish.put(self._kept)
                self._kept = None

    def require_open(self) -> None:
        """A forked child must check this before it takes the lock, whose holder it may lack."""
        if os.getpid() != self._process:
            raise WeirError(errno.ENOTCONN, "a communicator does not survive fork")
        if self._stopping:
            raise WeirError(errno.EBADF, "the communicator is closed")

    def unfinished(self) -> list[Call]:
        """Oldest first."""
        return list(self._unfinished)

    def in_turn(self, change: Callable[[], None]) -> None:
        """Changes a setting for later calls, but not for earlier ones that are held back."""
        def start() -> Wait:
            change()
            return lambda: None

        self.submit(Call(start))

    def set_precision(self, precision: Precision) -> None:
        check_precision(precision)
        if self._handle:
            self.in_turn(functools.partial(self._handle.set_precision, precision))

    def wait(self, call: Call, timeout: float | None = None) -> None:
        if call is self._kept:
            self._try_to_finish(call, timeout)
        self.finish_if_nested(call)
        if not call.done.wait(timeout):
            raise WeirError(errno.ETIMEDOUT, f"the call is still running after {timeout:g} s")
        if call.error:
            raise call.error

    def finish_if_nested(self, call: Call) -> None:
        """A future's callback runs on the waiter, which would otherwise wait for itself."""
        if threading.current_thread() is self._waiter:
            self._finish(call)

    def checking_arguments(self) -> "_Checking":
        """As in libweir, a bad argument on one rank fails the call on all."""
        return self._checking

    def stop(self) -> None:
        """Takes no more calls. The rest happens in the background."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._stopping = True
            self.hand_over()
            self._to_begin.put(None)
            self._to_finish.put(None)

    def close(self, patience: float | None = None) -> None:
        """Lets unfinished calls finish, but aborts them after so many seconds, or on Ctrl-C."""
        self.stop()
        if os.getpid() != self._process or threading.current_thread() is self._waiter:
            return
        try:
            self._ended.wait(patience)
        finally:
            if self._handle and self._unfinished:
                self._handle.abort()
            self._waiter.join(GRACE_SECONDS)

    def _refuse(self) -> None:
        if self._handle:
            self.submit(Call(self._handle.refuse))

    def _try_to_finish(self, call: Call, timeout: float | None) -> None:
        patience = _OWN_WAIT_MS if timeout is None else min(max(timeout * 1000, 0), _OWN_WAIT_MS)
        with self._lock:
            try:
                if call is self._kept and call.ends_within(int(patience)):
                    self._finish(call)
            finally:
                self.hand_over()

    def _finish(self, call: Call) -> None:
        if call in self._unfinished:
            call.finish()
            self._unfinished.pop(call, None)
            call.announce()

    def _begin_calls(self) -> None:
        while call := self._to_begin.get():
            call.prepare()
            if call.error and self._handle:
                self._handle.abort()
            call.begin()
            with self._lock:
                self._held_back -= 1
            del call

    def _finish_calls(self) -> None:
        while call := self._to_finish.get():
            self._finish(call)
            del call
        if self._starter:
            self._starter.join()
        if self._handle:
            self._handle.close()
        self._ended.set()
        _running.discard(self)


_running: set[Pipeline] = set()


def finishing(calls: Sequence[Call]) -> Wait | None:
    """What waits for the calls' outputs, if there are any calls.

    It does not depend on their pipeline's thread, which a future's callback may be holding up.
    """
    def wait() -> None:
        for call in calls:
            call.finish()

    return wait if calls else None


def _resume(started: Started, _holder_of_buffers: Start) -> Wait:
    return started


def _spawn(name: str, work: Callable[[], None]) -> threading.Thread:
    # Python would wait for any other kind of thread before it runs _close_all.
    thread = threading.Thread(target=work, name=f"weir-{name}", daemon=True)
    thread.start()
    return thread


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    for pipeline in list(_running):
        pipeline.close(max(deadline - time.monotonic(), 0))
