"""`Problem`: all that a fit or a sampler knows of a model."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Indices, Mask, SameTensor
from dualmode.contract import frontend_for, is_traced
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.density.sites import is_kernel, split_aux
from dualmode.errors import InputError, unknown_name

ByName: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""A value for every parameter; or for some of them, by name."""

_REACHES = (0.1, 1, 4, 16, 100, 1000)  # of the spare starts, in widths


class Observations(NamedTuple):
    """The data that a problem's likelihood is a product over, for a posterior to keep beside its draws."""

    name: str
    values: Floats
    axis: str
    labels: Sequence[str]
    log_likelihood: Callable[[Floats], Floats]
    """From rows of parameters to rows with a term for each value."""


class Problem:
    """A log density of one vector, with its start, bounds and names. `fit` and every `sample` take one.

    `op(x, *args)` is the log density, as a kernel or as any JAX function. If it is just a call of one C or
    Numba kernel, the native sampler runs it with no Python in its loop. `bounds` has a pair per parameter,
    or one pair for all, or pairs by name; None is an open end. A parameter whose bounds are equal is held.

    >>> import jax, dualmode as dm
    >>> problem = Problem(lambda x, n: n * jax.numpy.log(x[0]) - x[0], [1.0], args=(4.0,),
    ...                   bounds=[(0, None)], names=["rate"])
    >>> fit = dm.fit(problem)
    >>> fit.pars.round(4).tolist(), fit.errors.round(4).tolist()
    ([4.0], [2.0])

    A family of models can say more, by overriding the properties and methods below in a subclass.
    """

    def __init__(
        self,
        op: Callable[..., Any],
        init: ArrayLike,
        *,
        args: Sequence[object] = (),
        bounds: ByName | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if not callable(op):
            raise TypeError(f"op must be a kernel or a function of (x, *args), not {type(op).__name__}")
        if not isinstance(args, tuple | list):
            raise TypeError("args must be a tuple of op's further arguments; for one, write args=(data,)")
        self._op = op
        self._args = _snapshot(tuple(args))
        self.init: Floats = _as_floats(init, "init")
        if self.init.ndim != 1 or not self.init.size:
            raise InputError(
                f"init has shape {self.init.shape}; it must be a vector, with an entry per parameter"
            )
        self.names = _checked_names(names, self.size)
        self.bounds: Floats = np.tile([-np.inf, np.inf], (self.size, 1))
        self.bounds = self.with_bounds(bounds)
        self._densities: dict[bool, Density] = {}

    @property
    def op(self) -> Callable[..., Any]:
        """The log density, which is called as `op(x, *args)`."""
        return self._op

    @property
    def args(self) -> tuple[object, ...]:
        """The op's further arguments, as copies that can't be changed. Other data make another problem."""
        return self._args

    @property
    def size(self) -> int:
        """The number of parameters, held ones included."""
        return len(self.init)

    @property
    def fixed(self) -> Mask:
        """The parameters that stay at their start, wherever their bounds are."""
        return np.zeros(self.size, bool)

    @property
    def held(self) -> Mask:
        """The parameters that can't move: those that are fixed, or have no room between their bounds."""
        return self.fixed | (self.bounds[:, 0] == self.bounds[:, 1])

    @property
    def poi_index(self) -> int | None:
        """The index of the parameter of interest, if any, which `interval` takes unless given another."""
        return None

    @property
    def widths(self) -> Floats:
        """A first guess at how far each parameter can move."""
        return np.maximum(1, np.abs(self.init)) / 4

    @property
    def kinked(self) -> Mask:
        """The parameters whose slope may jump at 0."""
        return np.zeros(self.size, bool)

    @property
    def mirrored(self) -> Mask:
        """The parameters whose effect may be the same on both sides of 0, which makes a second mode."""
        return np.zeros(self.size, bool)

    @property
    def lopsided(self) -> Mask:
        """The parameters whose effect bends so much at 0 that a fit looks for a maximum on the other side."""
        return self.mirrored

    @property
    def scales(self) -> Mask:
        """The parameters that freely scale effects which others reshape. A fit tries each far off too."""
        return np.zeros(self.size, bool)

    @property
    def blocks(self) -> Indices:
        """A label for each parameter, such that two with different labels have no mixed derivative.

        -1 promises nothing. A fit's time is cubic in the number of those, and linear in the rest.
        """
        return np.full(self.size, -1)

    @property
    def spare_starts(self) -> Floats:
        """Rows for a fit to fall back on where its start is impossible: `init`, and ever further around."""
        if is_traced((self.init, self.bounds)):
            return self.init[None]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(_REACHES), 4, self.size))
        signs[:, 0], signs[:, 1] = 1, -1  # at each reach: all up, all down, and two random directions
        offsets = np.array(_REACHES)[:, None, None] * signs * self.widths
        moved = self.init + offsets.reshape(-1, self.size)
        inside = np.clip(moved, *self.bounds.T)
        return np.vstack([self.init, np.where(inside == moved, moved, (self.init + inside) / 2)])

    @property
    def observations(self) -> Observations | None:
        """The data that its likelihood is a product over, or None if it can't say."""
        return None

    @property
    def attributes(self) -> dict[str, str]:
        """What a posterior records about the model."""
        return {}

    def density(self, *, in_jax: bool = False) -> Density:
        """The log density with its derivatives, for use from NumPy or, with `in_jax`, inside a JAX program.

        It has JAX's present precision, except that a bare kernel runs from NumPy in float64 regardless.
        """
        from dualmode.density.tracing import trace  # here, so that a subclass can do without JAX

        wide = frontend_for().is_wide() or (is_kernel(self.op) and not in_jax)
        if wide not in self._densities:
            # Fresh arrays, since JAX remembers in which precision it first saw each.
            function = functools.partial(_log_density, self.op, _snapshot(self.args))
            density = trace(function, self.size, wide)
            if isinstance(density.formula, KernelFormula) and is_traced(density.operands):
                return density  # these tracers may belong to a trace that ends before the problem does
            self._densities[wide] = density
        return self._densities[wide]

    def relaxed_density(self) -> Density | None:
        """The density with walls that give way, as a kernel for fits; or None if it has no walls.

        A wall is where the density drops to nothing. See `csrc/kernels/fit/walls.h`.
        """
        return None

    def past_walls(self, steepness: int, *, barriers: bool = False) -> "Problem":
        """The same problem for samplers, but falling off smoothly where this density drops to nothing.

        The fall is steeper for each whole number from 0 up. With `barriers`, it is also gentler where this
        density falls ever more steeply. It is nowhere lower than this one.
        """
        return self

    def log_chance(self, x: Floats) -> Floats:
        """The true log density less this one, for a problem from `past_walls`.

        x has the shape (chains, draws, size), and the result has (chains, draws).
        """
        return np.zeros(x.shape[:-1])

    def locate(self, x: Floats, marked: Mask) -> str | None:
        """What sets the marked draws apart from the others, in a few words, if the family can say."""
        return None

    def wall_at(self, x: Floats) -> str | None:
        """Which wall of `relaxed_density` a maximum lies against, in a few words, if any."""
        return None

    def find(self, name: str) -> list[int]:
        """The indices of the parameters that a name stands for."""
        if name not in self.names:
            raise unknown_name("parameter", name, self.names)
        return [self.names.index(name)]

    def check_bounds(self, start: Floats, bounds: Floats, fixed: Mask) -> None:
        """Raises an error that names the parameter if a free one starts outside its bounds."""
        inside = (bounds[:, 0] <= start) & (start <= bounds[:, 1]) & np.isfinite(start)
        outside = ~fixed & ~inside
        if outside.any():
            index = int(outside.argmax())
            lower, upper = bounds[index]
            raise InputError(
                f"parameter {self.names[index]!r} starts at {start[index]:g}, outside its bounds "
                f"[{lower:g}, {upper:g}]; {self.how_to_move(start)}"
            )

    def how_to_move(self, start: Floats) -> str:
        """The way out of an error about this starting point."""
        return "change init or bounds"

    def check_point(self, x: Floats, held: Mask) -> None:
        """Raises an error that says what is wrong if no search can start here."""
        value, gradient = self.density().value_and_grad(x)
        if not np.isfinite(value):
            raise InputError(f"the log density is {value} at init; start where it is finite")
        if (steep := ~np.isfinite(gradient) & ~held).any():
            index = int(steep.argmax())
            raise InputError(
                f"the log density's slope by {self.names[index]!r} is {gradient[index]} at init; start where "
                "it is smooth"
            )

    def with_init(self, init: ByName | None, what: str = "init", start: Floats | None = None) -> Floats:
        """The starting point, or `start`, with the changes that `init` asks for.

        `init` has values by name, or has the shape (..., size), whose leading axes are a batch. `what` is the
        name that errors give it.
        """
        start = self.init if start is None else start
        if isinstance(init, Mapping):
            for name, value in init.items():
                start = self._with_entries(start, what, name, _as_floats(value, f"{what}[{name!r}]"), ())
        elif init is not None:
            start = _as_floats(init, what)
            if start.shape[-1:] != (self.size,):
                raise InputError(f"{what} has shape {start.shape}, and this model needs {(self.size,)}")
        return start

    def with_bounds(self, given: ByName | None) -> Floats:
        """The bounds, of the shape (size, 2), with the changes that `given` asks for."""
        bounds = self.bounds
        if isinstance(given, Mapping):
            for name, pairs in given.items():
                bounds = self._with_entries(bounds, "bounds", name, _as_pairs(pairs), (2,))
        elif given is not None:
            pairs = _as_pairs(given)
            if pairs.shape not in ((2,), bounds.shape):
                raise InputError(f"bounds has shape {pairs.shape}, and this model needs {bounds.shape}")
            bounds = pairs + np.zeros(bounds.shape)
        if isinstance(bounds, np.ndarray) and (wrong := ~(bounds[:, 0] <= bounds[:, 1])).any():
            index = int(wrong.argmax())
            raise InputError(
                f"the bounds of {self.names[index]!r} are {bounds[index].tolist()}; give the lower and then "
                "the upper, with None for an open end"
            )
        return bounds

    def _with_entries(
        self, array: Floats, what: str, name: str, value: Floats, each: tuple[int, ...]
    ) -> Floats:
        """A copy in which the parameters of one name have this value. `each` is the shape of one's entry."""
        indices = np.array(self.find(name))
        if value.shape not in (each, (len(indices), *each)):
            raise InputError(
                f"{what}[{name!r}] has shape {value.shape}; {_fitting_shapes(len(indices), each)}. A batch "
                "takes a whole array, or jax.vmap"
            )
        where = (indices,) if each else (..., indices)
        if is_traced((array, value)):
            return frontend_for().xp.asarray(array).at[where].set(value)
        changed = array.copy()
        changed[where] = value
        return changed

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_densities": {}}  # traced programs don't pickle

    def __repr__(self) -> str:
        return f"Problem({getattr(self.op, '__name__', type(self.op).__name__)}, {self.size} parameters)"


@runtime_checkable
class MakesProblem(Protocol):
    """A family's model, such as a workspace, which fits and samplers take as it is."""

    def as_problem(self, data: ArrayLike | None = None) -> Problem:
        """The model's log density as a `Problem`, with these data or else its own."""


def as_problem(model: Problem | MakesProblem, data: ArrayLike | None = None) -> Problem:
    """The `Problem` of whatever a fit or a sampler was given as its model."""
    if isinstance(model, MakesProblem):
        return model.as_problem(data)
    if not isinstance(model, Problem):
        raise TypeError(
            f"this takes a workspace model or a dualmode.Problem, not {type(model).__name__}; for a "
            "function, pass dualmode.Problem(function, init), and for a file or a pyhf object, "
            "dualmode.histfactory.load(it)"
        )
    if data is not None:
        raise InputError("a Problem has its data among its args; make another Problem with these")
    return model


def _snapshot(args: tuple[object, ...]) -> tuple[object, ...]:
    """The arguments, with a read-only copy of each NumPy array.

    A trace reads some at once and some at every call, so none may change.
    """
    if not args:
        return args
    import jax

    def frozen(leaf: object) -> object:
        if isinstance(leaf, np.ndarray):
            leaf = leaf.copy()
            leaf.flags.writeable = False
        return leaf

    return jax.tree.map(frozen, args)


def _log_density(op: Callable[..., Any], args: tuple[object, ...], x: SameTensor) -> SameTensor:
    value, _ = split_aux(op, op(x, *args))
    return value


def _fitting_shapes(count: int, each: tuple[int, ...]) -> str:
    one = "one pair" if each else "one number"
    return f"give {one}" if count == 1 else f"give {one}, or one for each of its {count} parameters"


def _as_floats(given: ArrayLike, what: str) -> Floats:
    if is_traced(given):
        return frontend_for().xp.asarray(given, float)
    try:
        return np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


def _as_pairs(given: Any) -> Floats:
    """Bounds as an array: from pairs, in which None is an open end, or from a `scipy.optimize.Bounds`."""
    if hasattr(given, "lb") and hasattr(given, "ub"):
        given = np.stack(np.broadcast_arrays(given.lb, given.ub), axis=-1).squeeze()
    pairs = _as_floats(_without_none(given), "bounds")
    if pairs.shape[-1:] != (2,):
        raise InputError(f"bounds has shape {pairs.shape}; give pairs (lower, upper)")
    return pairs


def _without_none(given: Any) -> Any:
    """The same nesting of pairs, with an infinity for each None."""
    if given is None:
        return -np.inf, np.inf
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return given
    if len(given) != 2 or any(isinstance(end, list | tuple) or np.ndim(end) for end in given):
        return [_without_none(pair) for pair in given]
    lower, upper = given
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def _checked_names(names: Sequence[str] | None, size: int) -> list[str]:
    if names is None:
        return [f"x[{index}]" for index in range(size)]
    if isinstance(names, str) or len(names) != size or not all(isinstance(name, str) for name in names):
        raise InputError(f"names must be a list of {size} strings, one for each entry of init")
    [(commonest, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"names has {commonest!r} {count} times; give each parameter its own")
    return list(map(str, names))
