"""Makes SIGTERM and SIGHUP end a command as Ctrl-C does: by an exception, so that it cleans up."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_REASONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}

_GRACE_SECONDS = 5.0
"""A repeat within this time doesn't break into the clean-up. `timeout`, for one, sends its signal twice."""


class Stopped(Exception):
    """The command has cleaned up after a signal."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(_REASONS[received])
        self.status = 128 + received


class _Listener:
    """Raises `KeyboardInterrupt` for any of the signals, because that is what samplers know to stop for."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._raised_at = -math.inf
        self._report_unraisable = sys.unraisablehook

    def on_signal(self, number: int, _frame: FrameType | None) -> None:
        self.received = self.received or signal.Signals(number)
        if time.monotonic() - self._raised_at > _GRACE_SECONDS:
            self._raised_at = time.monotonic()
            raise KeyboardInterrupt

    def on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Signals once more if Python dropped the interrupt, as in a finaliser or a collector's callback."""
        if not (self.received and unraisable.exc_type is KeyboardInterrupt):
            self._report_unraisable(unraisable)
            return
        self._raised_at = -math.inf
        again = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), self.received))
        again.daemon = True
        again.start()


def stop_if_signalled() -> None:
    """Raises `KeyboardInterrupt` if a signal has come.

    Call it after a library that may catch the interrupt and return what it has so far, as nutpie does.
    """
    for each in _REASONS:
        handler = signal.getsignal(each)
        listener = getattr(handler, "__self__", None)
        if isinstance(listener, _Listener) and listener.received:
            raise KeyboardInterrupt


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raises `Stopped` if a signal came during the block, whatever the block's libraries made of it."""
    if threading.current_thread() is not threading.main_thread():  # only that one hears signals
        yield
        return
    listener = _Listener()
    try:
        with ExitStack() as restore:
            restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = listener.on_unraisable
            for each in _REASONS:
                if signal.getsignal(each) in (signal.SIG_IGN, None):  # as under `nohup`
                    continue
                previous = signal.signal(each, listener.on_signal)
                restore.callback(signal.signal, each, previous)
            yield
    finally:
        if listener.received:
            raise Stopped(listener.received) from None
