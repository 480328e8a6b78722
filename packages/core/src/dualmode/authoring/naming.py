"""Names for Python kernels, which compiled programs hold and caches keep.

A name is a hash of the rules' code and of the values that they close over, so that another process finds
its cached programs again. No hash sees everything: if two kernels in one process still get the same one, the
second gets a random name, which costs a cache miss but can never mean another kernel.
"""

import contextlib
import functools
import hashlib
import types
import uuid
from collections.abc import Iterator

import jax
import numpy as np

from dualmode.authoring.definition import Definition
from dualmode.authoring.layout import Layout

_DEEPEST = 16  # references to follow from a rule
_taken: set[str] = set()


def claim_name(definition: Definition, layout: Layout) -> str:
    """A name that no other kernel in this process has, or will get."""
    arguments, options, wide, casts = layout.invocation
    structure = str(arguments), str(layout.returned), layout.primals, layout.values
    digest = hashlib.sha256()
    for part in _content((definition, structure, options, wide, casts), seen={}):
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    name = f"{definition.__name__}-{digest.hexdigest()[:16]}"
    if name in _taken:
        name = f"{definition.__name__}-{uuid.uuid4().hex[:16]}"
    _taken.add(name)
    return name


def _content(thing: object, seen: dict[int, object], depth: int = 0) -> Iterator[object]:
    """The plain values that a thing is made of, depth first."""
    if isinstance(thing, str | bytes | int | float | complex | np.generic | np.dtype | None):
        yield thing
    elif id(thing) not in seen and depth < _DEEPEST:
        seen[id(thing)] = thing  # keeps it alive, so that its id stays its own
        yield type(thing).__qualname__
        for part in _parts(thing):
            yield from _content(part, seen, depth + 1)


def _parts(thing: object) -> Iterator[object]:
    """What a thing refers to, as far as that is the same in every process."""
    if isinstance(thing, np.ndarray | jax.Array) and not isinstance(thing, jax.core.Tracer):
        if isinstance(thing.dtype, np.dtype) and thing.dtype.kind in "biufc":
            yield from (thing.shape, thing.dtype, np.asarray(thing).tobytes())
    elif isinstance(thing, tuple | list):
        yield from thing
    elif isinstance(thing, dict):
        yield from thing.items()
    elif isinstance(thing, Definition):
        yield [value for key, value in vars(thing).items() if key not in ("token", "owner", "__name__")]
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, types.CodeType):
        yield from (thing.co_code, thing.co_consts, thing.co_names)
    elif isinstance(thing, types.FunctionType):
        yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__)
        yield [thing.__globals__.get(name) for name in thing.__code__.co_names]
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                yield cell.cell_contents
    elif callable(thing) and not isinstance(thing, type):
        yield getattr(thing, "py_func", None) or getattr(thing, "__name__", None)
