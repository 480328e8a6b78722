"""Errors and warnings that the command line shows without a traceback, and how names appear in them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, name or setting that can't be used. The message names the place and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


@contextmanager
def errors_in(place: str | None) -> Iterator[None]:
    """Starts the block's input errors with a file's name, or any other place. None adds nothing."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error that lists the nearest names."""
    known = list(known)
    folded = {candidate.casefold(): candidate for candidate in known}
    near = [folded[match] for match in difflib.get_close_matches(str(name).casefold(), folded, 5, 0.5)]
    if near:
        return InputError(f"no {kind} is named {name!r}; the nearest names are {', '.join(map(repr, near))}")
    listed = ", ".join(map(repr, known[:8])) + (f" and {len(known) - 8} more" if len(known) > 8 else "")
    return InputError(
        f"no {kind} is named {name!r}; " + (f"there are {listed}" if known else "there is none")
    )


class CompileError(InputError):
    """A kernel's source doesn't compile. The message holds the compiler's own lines."""

    def __str__(self) -> str:
        return "\n".join(map(printable, ValueError.__str__(self).splitlines()))


class NoLimitError(InputError):
    """A valid model has no CLs limit that the fits can find."""


class ConvergenceWarning(UserWarning):
    """A reason to distrust a posterior. The message says where the trouble is, and what may help."""


class WriteError(OSError):
    """A result could not be written, as on a full disk. The message names the file and the way out."""


def printable(text: str) -> str:
    r"""`text` as one line, with escapes for the characters that a terminal would obey or hide.

    >>> print(printable("μ\x1b[2J\n"))
    μ\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
