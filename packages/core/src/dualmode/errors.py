"""Errors and warnings that the command line shows without a traceback, and how names appear in them."""

import difflib
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

_MOST_LISTED = 8  # names in one message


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
    """The error for a name that isn't among the known ones. It lists the nearest of those.

    >>> print(unknown_name("sample", "signl", ["signal", "ttbar"]))
    no sample is named 'signl'; the nearest names are 'signal'
    """
    known = list(known)
    folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(str(name).casefold(), folded, n=5, cutoff=0.5)
    near = [folded[match] for match in matches]
    if near:
        return InputError(f"no {kind} is named {name!r}; the nearest names are {', '.join(map(repr, near))}")
    if not known:
        return InputError(f"no {kind} is named {name!r}; there is none")
    listed = ", ".join(map(repr, known[:_MOST_LISTED]))
    if len(known) > _MOST_LISTED:
        listed += f" and {len(known) - _MOST_LISTED} more"
    return InputError(f"no {kind} is named {name!r}; there are {listed}")


def matching(kind: str, patterns: str | Iterable[str], known: Iterable[str]) -> list[str]:
    """The known names that are among the patterns, in which `*` and `?` are the only special characters."""
    known = list(known)
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(patterns, Iterable):
        raise InputError(f"give the {kind}s as a name or a list of names, not {patterns!r}")
    found = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise InputError(f"give each {kind} by its name, or by a pattern such as 'SR*', not {pattern!r}")
        wildcards = pattern.replace("[", "[[]")
        matches = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, wildcards)]
        if not matches:
            raise unknown_name(kind, pattern, known)
        found.update(matches)
    return [name for name in known if name in found]


class CompileError(InputError):
    """A kernel's source doesn't compile. The message holds the compiler's own lines."""

    def __str__(self) -> str:
        return "\n".join(map(printable, ValueError.__str__(self).splitlines()))


class NoLimitError(InputError):
    """A valid model has no CLs limit that the fits can find."""


def require_level(level: object) -> None:
    """Raises an error unless a confidence or credible level lies between 0 and 1."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


class ConvergenceWarning(UserWarning):
    """A reason to distrust a posterior. The message says where the trouble is, and what may help."""


class FitWarning(UserWarning):
    """A fit did not converge, or its result needs a caveat. The message names the parameters."""


class AsymptoticWarning(UserWarning):
    """There are too few events to trust an asymptotic formula. Toys need no such trust."""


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
