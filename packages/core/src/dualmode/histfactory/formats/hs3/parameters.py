"""An analysis's parameters and functions, with what the file says of their starts, ranges and constraints."""

import functools
import math
import operator
import warnings
from dataclasses import replace

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.declarations import UNBOUNDED, Declarations, Declared, Term, as_numbers
from dualmode.histfactory.formats.expressions import Functions, parse
from dualmode.histfactory.formats.hs3 import schema
from dualmode.histfactory.formats.hs3.schema import as_node, by_name, named
from dualmode.histfactory.model.formulas import Formula

_ROOT_INFINITY = 1e30


class Hs3Parameters:
    def __init__(
        self, document: schema.Document, analysis: schema.Analysis, declarations: Declarations
    ) -> None:
        self.declarations = declarations
        self.distributions, self._nodes = by_name(document.distributions), by_name(document.functions)
        self.functions = Functions()
        self.functions.makers = {name: functools.partial(self._function, name) for name in self._nodes}

        # The analysis's own come later, and so win.
        domains: dict[str, list[schema.Axis]] = {"default_domain": []}
        domains |= {each.name: each.axes for each in document.domains}
        chosen = "default_domain", *analysis.domains, analysis.domain, analysis.parameter_domain
        self._axes = {axis.name: axis for name in chosen if name for axis in named("domain", name, domains)}
        points: dict[str, list[schema.Value]] = {"default_values": []}
        points |= {each.name: each.parameters for each in document.parameter_points}
        starts = "default_values", analysis.init, analysis.parameter_init
        self._values = {each.name: each for name in starts if name for each in named("point", name, points)}
        self._constants = {
            name for name, each in document.misc.root.attributes.items() if "Constant" in each.tags
        }
        self._constants |= {name for name, each in self._values.items() if each.const or each.constant}
        self._provisional: set[str] = set()
        """Those that only a function has named so far."""

    def declare(self, default: Declared) -> int:
        """With the file's own start and range, where it gives them."""
        name = default.name
        own = replace(default, fixed=default.fixed or name in self._constants)
        if name in self._nodes:
            raise InputError(f"{name!r} is a function, and a {default.kind} needs a parameter")
        if axis := self._axes.get(name):
            lower, upper = (x if abs(x) < _ROOT_INFINITY else x * math.inf for x in (axis.min, axis.max))
            own.bounds = lower, upper
            own.init = min(max(own.init, lower), upper)
        if name in self._values:
            own.init = self._values[name].value
            if not axis and not own.bounds[0] <= own.init <= own.bounds[1]:
                own.bounds = UNBOUNDED
        index = self.declarations.declare(own)
        if name in self._provisional:
            self._provisional.remove(name)
            self.declarations.parameters[index] = own
        if own.term:
            self.constrain(name, own.term)
        return index

    def constrain(self, name: str, term: Term) -> None:
        parameter = self.declarations.parameters[self.declarations.index(name)]
        if parameter.term and not all(map(_are_close, parameter.term, term)):
            raise InputError(f"{name!r} has two different constraints; dualmode takes one for a parameter")
        parameter.term = parameter.term or term

    def meaning_of(self, name: str | float) -> Formula:
        if not isinstance(name, str):
            return Formula.of(name)
        if name in self.functions:
            return self.functions[name]
        if name not in self.declarations.indices:
            self.declare(Declared(name, "argument", 1.0, UNBOUNDED))
            self._provisional.add(name)
        return Formula.parameter(self.declarations.index(name))

    def require_all_known(self) -> None:
        if unknown := self._provisional - self._values.keys() - self._axes.keys():
            raise InputError(
                f"a function uses {min(unknown)!r}, which has no value or domain; correct the name"
            )

    def warn_of_missed_values(self) -> None:
        """Files give values to many names that are no parameter, but not to a modifier's own."""
        declared = self.declarations.indices
        for name in self._values:
            if name not in declared and f"alpha_{name}" in declared:
                warnings.warn(
                    f"the value of {name!r} has no effect; the parameter is 'alpha_{name}'", stacklevel=1
                )

    def _function(self, name: str) -> Formula:
        node = as_node(self._nodes[name], schema.Function)
        if node.type in ("generic_function", "generic"):
            return parse(node.expression, self.meaning_of)
        if node.type == "product" and node.factors:
            return functools.reduce(operator.mul, map(self.meaning_of, node.factors))
        if node.type == "sum" and node.summands:
            return functools.reduce(operator.add, map(self.meaning_of, node.summands))
        raise InputError(
            f"dualmode doesn't support this {node.type}; it reads generic_function, product and sum"
        )

    def unit_normal(self, parameter: str) -> Term:
        """Around its global observable, if the file has one."""
        centre = self._values.get(f"nom_{parameter}")
        return Term.normal(centre.value if centre else 0.0)

    def term(self, name: str, parameter: str) -> Term:
        """The constraint that a distribution puts on a parameter."""
        node = named("distribution", name, self.distributions)
        with errors_in(f"distribution {name!r}"):
            if node.get("type") in ("gaussian_dist", "normal_dist"):
                normal = as_node(node, schema.Gaussian)
                if parameter in (normal.x, normal.mean):
                    centre = normal.mean if normal.x == parameter else normal.x
                    return Term.normal(self._number(centre), self._number(normal.sigma))
            elif node.get("type") == "poisson_dist":
                poisson = as_node(node, schema.Poisson)
                if (factors := self._factors_of(poisson.mean)).count(parameter) == 1:
                    factor = math.prod(self._number(each) for each in factors if each != parameter)
                    return Term.poisson(self._number(poisson.x), factor)
            else:
                raise InputError(
                    f"it is a {node.get('type')}, and a constraint must be a gaussian_dist or a poisson_dist"
                )
            raise InputError(f"it doesn't constrain {parameter!r} directly")

    def add_auxiliary(self, name: str) -> None:
        node = named("distribution", name, self.distributions)
        mentioned = [each for key in ("x", "mean") for each in self._factors_of(node.get(key))]
        own = [each for each in mentioned if isinstance(each, str) and each in self.declarations.indices]
        parameter = min(own, key=lambda each: each in self._constants, default="")  # a free one, if any
        self.constrain(parameter, self.term(name, parameter))

    def _factors_of(self, mean: str | float) -> list[str | float]:
        node = self._nodes.get(mean) if isinstance(mean, str) else None
        return as_node(node, schema.Function).factors if node and node.get("type") == "product" else [mean]

    def _number(self, given: str | float) -> float:
        """A number, or the value of a constant."""
        if given in self.declarations.indices and given not in self._constants:
            raise InputError(f"{given!r} is free, and dualmode takes only constants here")
        value = named("constant", given, self._values).value if isinstance(given, str) else given
        return float(as_numbers(value))


def _are_close(first: str | float, second: str | float) -> bool:
    is_text = isinstance(first, str) or isinstance(second, str)
    return first == second if is_text else math.isclose(float(first), float(second), rel_tol=1e-6)
