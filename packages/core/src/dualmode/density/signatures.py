"""The names and shapes of a kernel distribution's parameters, read in the same way by both plugins."""

import keyword
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Self, TypeVar

from dualmode.contract.gufunc import Dims, Gufunc, Length

Argument = TypeVar("Argument")


def check_names(names: Sequence[str] | None, reserved: Collection[str]) -> tuple[str, ...] | None:
    """Checks that a distribution's parameter names can be keywords, and returns them as a tuple.

    `reserved` has the keywords that the framework uses itself.
    """
    if names is None:
        return None
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"params must list the parameters' names, as in ('loc', 'scale'), not {names!r}")
    checked = tuple(names)
    for name in checked:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"params: {name!r} can't be a keyword; use letters, digits and underscores")
        if name in reserved:
            raise ValueError(f"params: the framework's distributions use {name!r} themselves; rename it")
        if checked.count(name) > 1:
            raise ValueError(f"params names {name!r} twice; give each parameter its own name")
    return checked


def bind_parameters(
    names: tuple[str, ...] | None, args: Sequence[Argument], keywords: Mapping[str, Argument]
) -> tuple[Argument, ...]:
    """A distribution's parameters in order, whether they were given by position or by name."""
    if names is None:
        if keywords:
            raise TypeError(
                f"this distribution's parameters have no names, so it can't take {next(iter(keywords))}=; "
                "give them by position, or name them with distribution(..., params=...)"
            )
        return tuple(args)
    signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    try:
        return signature.bind(*args, **keywords).args
    except TypeError as error:
        raise TypeError(f"{error}; this distribution's parameters are {', '.join(names)}") from None


@dataclass(frozen=True)
class Events:
    """The core dimensions of a distribution's value and of each parameter.

    >>> events = Events.parse("(n),(n),()->()", n_params=2)
    >>> events.of_draws, events.event_shape([(5, 3), ()])
    ('(n),()->(n)', (3,))
    """

    value: Dims
    params: tuple[Dims, ...]

    @classmethod
    def parse(cls, signature: str | None, n_params: int) -> Self:
        """Reads the density's signature, `(n),(n),()->()`, or that of its draws, `(n),()->(n)`.

        They differ in their number of inputs. None makes everything scalar.
        """
        if signature is None:
            return cls((), ((),) * n_params)
        inputs, (output, *more) = Gufunc.parse(signature)
        if more:
            raise ValueError(
                f"signature={signature!r} is no gufunc signature with one output, such as '(n),()->()'"
            )
        if len(inputs) == n_params:  # that of the draws
            return cls(output, tuple(inputs))
        if len(inputs) == n_params + 1 and not output:  # that of the density
            value, *params = inputs
            return cls(value, tuple(params))
        raise TypeError(
            f"signature={signature!r} doesn't fit {n_params} parameters; list the value and then each "
            "parameter, and end with '->()'"
        )

    def event_shape(self, shapes: Sequence[Sequence[Length]]) -> tuple[Length | int, ...]:
        """The shape of one value, given the shapes of the parameters."""
        sizes: dict[str, Length | int] = {dim: int(dim) for dim in self.value if dim.isdigit()}
        for position, (dims, shape) in enumerate(zip(self.params, shapes, strict=True)):
            if len(shape) < len(dims):
                raise ValueError(
                    f"parameter {position} has {len(shape)} axes, and its signature needs {len(dims)}"
                )
            batch_rank = len(shape) - len(dims)
            for dim, size in zip(dims, shape[batch_rank:], strict=True):
                first = sizes.setdefault(dim, size)
                if isinstance(first, int) and isinstance(size, int) and first != size:
                    raise ValueError(
                        f"dimension {dim!r} is {first} in one place and {size} in parameter {position}"
                    )
        if missing := [dim for dim in self.value if dim not in sizes]:
            raise ValueError(
                f"no parameter has the value's dimension {missing[0]!r}; write its length instead"
            )
        return tuple(sizes[dim] for dim in self.value)

    @property
    def of_density(self) -> str:
        """The gufunc signature of the density, such as `(n),(n),()->()`."""
        return str(Gufunc((self.value, *self.params), ((),)))

    @property
    def of_draws(self) -> str:
        """The gufunc signature of the draws, such as `(n),()->(n)`."""
        return str(Gufunc(self.params, (self.value,)))


def declared_signature(op: object) -> str | None:
    """The signature that a density's kernel declares, without its aux outputs; or None if it has none."""
    gufunc = getattr(op, "gufunc", None)
    if not isinstance(gufunc, Gufunc):
        return None
    if gufunc.outputs[0]:
        raise TypeError(
            f"a distribution's kernel must give one number for each event, and this one is {gufunc}"
        )
    return str(Gufunc(gufunc.inputs, ((),)))
