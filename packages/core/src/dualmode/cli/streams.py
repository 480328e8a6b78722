"""Keeps a command going when its standard output or error is closed or full, so it still writes its files."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class GuardedStream:
    """Stands in for a standard stream. From its first `failure` on, it drops what is written."""

    def __init__(self, stream: TextIO | None) -> None:
        self.failure: OSError | None = None
        if stream is None:  # Python's value for a descriptor that was closed at its start
            stream = open(os.devnull, "w")  # noqa: SIM115  (it lasts as long as the command)
            self.failure = BrokenPipeError(errno.EPIPE, "it is closed")
        if hasattr(stream, "reconfigure"):  # a name from a file may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
        self._stream = stream

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # What is left in the buffer must go somewhere, or Python would fail on it again at exit.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Guards `sys.stdout` and `sys.stderr` for the block, and yields the first."""
    _occupy_standard_descriptors()
    originals = sys.stdout, sys.stderr
    out, err = GuardedStream(sys.stdout), GuardedStream(sys.stderr)
    sys.stdout, sys.stderr = out, err
    try:
        yield out
    finally:
        out.flush()
        err.flush()
        sys.stdout, sys.stderr = originals


def _occupy_standard_descriptors() -> None:
    """Opens the null device as any standard descriptor that is closed.

    Otherwise a result file could be opened as descriptor 1 or 2, and take in whatever is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
