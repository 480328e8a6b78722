"""How a kernel's results and shapes become a probabilistic model's sites, for both plugins."""

import functools
import keyword
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any, TypeVar

PyTree = Any
Dims = tuple[str, ...]
T = TypeVar("T")


def check_names(names: Sequence[str] | None, reserved: Collection[str]) -> tuple[str, ...] | None:
    """A distribution's parameter names, which must be usable as keywords beside the framework's own."""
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
    names: tuple[str, ...] | None, args: Sequence[T], keywords: Mapping[str, T]
) -> tuple[T, ...]:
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


def is_kernel(op: Callable[..., Any]) -> bool:
    """Whether it is an op of dualmode's own, perhaps with some arguments filled in."""
    return hasattr(_without_partials(op), "has_aux")


def split_aux(op: Callable[..., Any], result: PyTree) -> tuple[PyTree, PyTree]:
    """The value and the aux, which is None unless the kernel declares `has_aux`."""
    return result if getattr(_without_partials(op), "has_aux", False) else (result, None)


def _without_partials(op: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(op, functools.partial):
        op = op.func
    return op


def named_leaves(name: str, tree: PyTree) -> dict[str, Any]:
    """`name` for a single array; `name_key` and `name_0` for the entries of a dict or tuple."""
    import jax  # here, so that a problem that is a kernel doesn't start it

    return {
        "_".join([name, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def named_aux(name: str, aux: PyTree) -> dict[str, Any]:
    return named_leaves(f"{name}_aux", aux)


@dataclass(frozen=True)
class Events:
    """The core dimensions of a distribution's value and of each parameter."""

    value: Dims
    params: tuple[Dims, ...]

    @classmethod
    def parse(cls, signature: str | None, n_params: int) -> "Events":
        """Reads the density's signature, `(n),(n),()->()`, or that of its draws, `(n),()->(n)`.

        They differ in their number of inputs. None makes everything scalar.
        """
        if signature is None:
            return cls((), ((),) * n_params)
        core = r"\((?:\w+(?:,\w+)*)?\)"
        if not re.fullmatch(rf"(?:{core}(?:,{core})*)?->{core}", signature.replace(" ", "")):
            raise ValueError(f"signature={signature!r} is no gufunc signature, such as '(n),(n),()->()'")
        *inputs, output = (tuple(re.findall(r"\w+", dims)) for dims in re.findall(r"\((.*?)\)", signature))
        if len(inputs) == n_params:
            return cls(output, tuple(inputs))
        if len(inputs) == n_params + 1 and not output:
            return cls(inputs[0], tuple(inputs[1:]))
        raise TypeError(
            f"signature={signature!r} doesn't fit {n_params} parameters; list the value and then each "
            "parameter, and end with '->()'"
        )

    def event_shape(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """The shape of one value, given the shapes of the parameters."""
        sizes: dict[str, Any] = {dim: int(dim) for dim in self.value if dim.isdigit()}
        for position, (dims, shape) in enumerate(zip(self.params, shapes, strict=True)):
            if len(shape) < len(dims):
                raise ValueError(
                    f"parameter {position} has {len(shape)} axes, and its signature needs {len(dims)}"
                )
            for dim, size in zip(dims, shape[len(shape) - len(dims) :], strict=True):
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
        return f"{_join([self.value, *self.params])}->()"

    @property
    def of_draws(self) -> str:
        return f"{_join(self.params)}->{_join([self.value])}"


def _join(cores: Sequence[Dims]) -> str:
    return ",".join(f"({','.join(dims)})" for dims in cores)
