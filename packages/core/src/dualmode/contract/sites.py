"""How a kernel's results and shapes become a probabilistic model's sites, for both plugins."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

Dims = tuple[str, ...]


def split_aux(op: Callable[..., Any], result: Any) -> tuple[Any, Any]:
    """The value and the aux, which is None unless the kernel declares `has_aux`."""
    while hasattr(op, "func"):  # functools.partial
        op = op.func
    return result if getattr(op, "has_aux", False) else (result, None)


def named_leaves(name: str, tree: Any) -> dict[str, Any]:
    """`name` for a single array; `name_key` and `name_0` for the entries of a dict or tuple."""
    return {
        "_".join([name, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def named_aux(name: str, aux: Any) -> dict[str, Any]:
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
