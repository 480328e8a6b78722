"""One PyTensor Op for every rule of every kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable, vectorize_graph
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.shape import Shape_i

from dualmode.plugin import LINEAR_GROUPS, Call, Rule, Term, evaluate
from dualmode_pymc.broadcasting import batch_shape, check_batch
from dualmode_pymc.graphs import Storage, SymbolicShape, TensorLike
from dualmode_pymc.shapes import declared_core, result_types

Tensors = Mapping[int, TensorVariable]
"""Some of a kernel's primals or results, or their derivatives, by index."""
Variables = Sequence[TensorVariable]
Derivatives = Sequence[Variable]
"""Tangents or cotangents. One that is zero has `DisconnectedType`."""

_THIRD_ORDER = "a kernel has rules up to second order, and this is a third derivative"
_VALUE_RULES = (Rule.value, Rule.value_and_grad)


class VersionedOp(Op):
    """Gives an Op with `pullback`, `pushforward` and `shapes` the methods that each PyTensor calls."""

    def shapes(self, node: Apply, input_shapes: Sequence[SymbolicShape]) -> list[SymbolicShape]:
        raise NotImplementedError

    if hasattr(Op, "pullback"):

        def infer_shape(self, node: Apply, input_shapes: Sequence[SymbolicShape]) -> list[SymbolicShape]:
            return self.shapes(node, input_shapes)

    else:  # PyTensor 2

        def infer_shape(  # type: ignore[misc]
            self, _: FunctionGraph, node: Apply, input_shapes: Sequence[SymbolicShape]
        ) -> list[SymbolicShape]:
            return self.shapes(node, input_shapes)

        def L_op(self, inputs: Variables, outputs: Variables, output_grads: Derivatives) -> Derivatives:
            return self.pullback(inputs, outputs, output_grads)

        def R_op(self, inputs: Variables, eval_points: Sequence[Variable | None]) -> list[Variable | None]:
            tangents = [DisconnectedType()() if t is None else t for t in eval_points]
            pushed = self.pushforward(inputs, self.make_node(*inputs).outputs, tangents)
            return [None if isinstance(t.type, DisconnectedType) else t for t in pushed]


class KernelOp(VersionedOp):
    """The Op that runs one rule of a kernel, as a `Call` describes it. Its derivatives are such Ops too.

    Every operand starts with `batch_rank` axes, which broadcast as `Elemwise`'s do.
    """

    __props__ = ("call", "batch_rank", "gufunc_signature")

    def __init__(self, call: Call, batch_rank: int, gufunc_signature: str) -> None:
        self.call = call
        self.batch_rank = batch_rank
        self.gufunc_signature = gufunc_signature

    def __str__(self) -> str:
        return f"Kernel{{{self.call}}}"

    def make_node(self, *operands: TensorLike) -> Apply:
        """A node that applies the rule to these operands, with an output for each wanted result."""
        inputs = [pt.as_tensor_variable(x) for x in operands]
        return Apply(self, inputs, [kind() for kind in result_types(self.call, inputs, self.batch_rank)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: Storage) -> None:
        """Runs the rule on NumPy arrays, for PyTensor's Python back end."""
        check_batch(self.call.kernel.label, node.inputs, [x.shape for x in inputs], self.batch_rank)
        for cell, result in zip(storage, evaluate(self.call.bind(inputs), self.batch_rank), strict=True):
            cell[0] = result

    def shapes(self, node: Apply, input_shapes: Sequence[SymbolicShape]) -> list[SymbolicShape]:
        """The outputs' symbolic shapes, as far as they follow from the inputs' without a call."""
        batch = batch_shape(node.inputs, input_shapes, self.batch_rank)
        of_primals = [shape[self.batch_rank :] for shape in self.call.bind(input_shapes).primals]
        cores, unknown = [], []
        for index, output in zip(self.call.wanted, node.outputs, strict=True):
            primal = self.call.primal_like(index)
            static = output.type.shape[self.batch_rank :]
            if primal is not None:
                cores.append(of_primals[primal])
            elif None not in static:
                cores.append(static)
            elif (declared := declared_core(self.call, index, of_primals, static)) is not None:
                cores.append(declared)
            else:
                unknown.append(output)
                cores.append([Shape_i(axis)(output) for axis in range(self.batch_rank, output.ndim)])
        if len(unknown) == len(cores):
            raise ShapeError("only the kernel knows these shapes")
        return [tuple(pt.as_tensor_variable(n, dtype="int64") for n in (*batch, *core)) for core in cores]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """For each input, which of the outputs have a derivative by it."""
        call = self.call
        term = call.bind(node.inputs)
        smooth_outputs = [
            call.is_smooth(index) and _is_inexact(output)
            for index, output in zip(call.wanted, node.outputs, strict=True)
        ]
        reads_primals = call.rule is Rule.value or not call.kernel.is_linear
        moving = _differentiable(term) if reads_primals else ()
        n_linear = len(node.inputs) - len(term.primals) - len(term.residuals)
        moving_inputs = [index in moving for index in range(len(term.primals))]
        moving_inputs += [False] * len(term.residuals) + [True] * n_linear
        return [[moves and smooth for smooth in smooth_outputs] for moves in moving_inputs]

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Derivatives) -> list[Variable]:
        """Reverse mode: the inputs' cotangents, from those of the outputs."""
        term, rank = self.call.bind(inputs), self.batch_rank
        weights = self._weights(outputs, cotangents)
        pulled = self.call.bind([None] * len(inputs))
        if weights:
            by_primal = self._pull_to_primals(term, outputs, weights)
            pulled = replace(pulled, primals=tuple(by_primal.get(i) for i in range(len(term.primals))))
            for group in LINEAR_GROUPS:
                if operands := getattr(term, group):
                    pulled = pulled.with_group(group, bind(term.transposed(group, operands, weights), rank))
        pairs = zip(pulled.operands, inputs, strict=True)
        return [_like_input(cotangent, operand, rank) for cotangent, operand in pairs]

    def _weights(self, outputs: Variables, cotangents: Derivatives) -> Tensors:
        """The cotangents that reach any input, by the index of their result."""
        links_by_output = zip(*self.connection_pattern(outputs[0].owner), strict=True)
        given = zip(self.call.wanted, cotangents, outputs, links_by_output, strict=True)
        return {
            index: cotangent.astype(output.dtype)
            for index, cotangent, output, links in given
            if _is_connected(cotangent) and any(links)
        }

    def _pull_to_primals(self, term: Term, outputs: Variables, weights: Tensors) -> Tensors:
        moving = _differentiable(term)
        if term.rule in _VALUE_RULES:
            return _pull_value(term, outputs, moving, weights, self.batch_rank)
        if term.kernel.is_linear:
            return {}
        if term.rule in (Rule.jvp, Rule.vjp):
            second_order, group = term.along({})
            return bind(second_order.transposed(group, moving, weights), self.batch_rank)
        return {i: grad_not_implemented(self, i, term.primals[i], _THIRD_ORDER) for i in moving}

    def pushforward(self, inputs: Variables, outputs: Variables, tangents: Derivatives) -> list[Variable]:
        """Forward mode: the outputs' tangents, from those of the inputs."""
        term, rank = self.call.bind(inputs), self.batch_rank
        by_operand = self.call.bind(
            tangent.astype(operand.dtype) if _is_connected(tangent) else None
            for tangent, operand in zip(tangents, inputs, strict=True)
        )
        moves = {
            index: tangent
            for index, tangent in enumerate(by_operand.primals)
            if tangent is not None and term.kernel.is_differentiable(index, tangent.dtype)
        }
        if term.rule in _VALUE_RULES:
            parts = [_push_value(term, outputs, moves, rank)] if moves else []
        else:
            groups = {group: _without_zeros(getattr(by_operand, group)) for group in LINEAR_GROUPS}
            parts = [bind(part, rank) for part in term.product_rule(moves, groups)]
        return [_sum([part[index] for part in parts if index in part]) for index in term.wanted]


def bind(term: Term, batch_rank: int) -> dict[int, TensorVariable]:
    """The wanted results of a term, by index."""
    if not term.wanted:
        return {}
    if term.rule is Rule.d2 and not term.kernel.has(Rule.d2):
        return {index: _d2_from_hvp(term, index, batch_rank) for index in term.wanted}
    output_types = result_types(term.call, term.operands, batch_rank)
    signature = f"{_cores('i', term.operands)}->{_cores('o', output_types)}"
    node = KernelOp(term.call, batch_rank, signature).make_node(*term.operands)
    return dict(zip(term.wanted, node.outputs, strict=True))


def _cores(prefix: str, variables: Sequence[TensorVariable | TensorType]) -> str:
    """One side of a gufunc signature in which every axis has a name of its own, as `(i0_0,i0_1),(i1_0)`."""
    cores = []
    for index, variable in enumerate(variables):
        dims = ",".join(f"{prefix}{index}_{axis}" for axis in range(variable.ndim))
        cores.append(f"({dims})")
    return ",".join(cores)


class _Results(NamedTuple):
    """All the results of a value node."""

    values: Tensors
    extras: Tensors
    """The gradients by primal, if the kernel has `value_and_grad`, and else the residuals."""


def _all_results(term: Term, outputs: Variables, rank: int) -> _Results:
    """All the results of a value node. They are its own outputs, unless some of those were pruned."""
    complete = term.complete([x.dtype for x in term.primals])
    n_values = term.call.n_values
    is_whole = complete.call == term.call
    results = dict(zip(term.wanted, outputs, strict=True)) if is_whole else bind(complete, rank)
    return _Results(
        values={index: x for index, x in results.items() if index < n_values},
        extras={index - n_values: x for index, x in results.items() if index >= n_values},
    )


def _hvp(term: Term, wanted: Sequence[int], tangents: Tensors, dtype: str, rank: int) -> Tensors:
    """The Hessian of a scalar kernel times the tangents, for the wanted primals."""
    one = pt.as_tensor_variable(np.ones((1,) * rank, dtype))
    product = Term(term.kernel, Rule.hvp, tuple(wanted), term.primals, (), {0: one}, tangents)
    residuals = tuple(bind(product.saving(), rank).values())
    return bind(replace(product, residuals=residuals), rank)


def _pull_value(
    term: Term, outputs: Variables, moving: tuple[int, ...], weights: Tensors, rank: int
) -> Tensors:
    """The cotangents of a value node's primals."""
    results = _all_results(term, outputs, rank)
    n_values = term.call.n_values
    if not term.kernel.has(Rule.value_and_grad):
        residuals = tuple(results.extras.values())
        return bind(Term(term.kernel, Rule.vjp, moving, term.primals, residuals, weights), rank)
    # The gradient is an output of the same node, which makes logp and dlogp one native call.
    value, gradients = results.values[0], results.extras
    pulled = {}
    if (of_value := weights.get(0)) is not None:
        pulled = {i: pt.shape_padright(of_value, gradients[i].ndim - rank) * gradients[i] for i in moving}
    # The Hessian is symmetric, so the gradients' cotangents pull back as tangents would push forward.
    if of_gradients := {index - n_values: weight for index, weight in weights.items() if index != 0}:
        products = _hvp(term, moving, of_gradients, value.dtype, rank)
        pulled = {i: pulled[i] + product if pulled else product for i, product in products.items()}
    return pulled


def _push_value(term: Term, outputs: Variables, moves: Tensors, rank: int) -> Tensors:
    """The tangents of a value node's results, as the primals move."""
    results = _all_results(term, outputs, rank)
    n_values = term.call.n_values
    if not term.kernel.has(Rule.value_and_grad):
        smooth = tuple(i for i in term.wanted if term.call.is_smooth(i) and _is_inexact(results.values[i]))
        residuals = tuple(results.extras.values())
        return bind(Term(term.kernel, Rule.jvp, smooth, term.primals, residuals, tangents=moves), rank)
    value, gradients = results.values[0], results.extras
    wanted_gradients = [index - n_values for index in term.wanted if index >= n_values]
    products = _hvp(term, wanted_gradients, moves, value.dtype, rank)
    slope = _contract(gradients, moves, rank).astype(value.dtype)
    return {0: slope} | {n_values + i: product for i, product in products.items()}


def _contract(left: Tensors, right: Tensors, rank: int) -> TensorVariable:
    """The inner product over the entries of `right`, for each element of the batch."""
    return pt.add(*((left[i] * x).sum(tuple(range(rank, x.ndim))) for i, x in right.items()))


def _d2_from_hvp(term: Term, index: int, rank: int) -> TensorVariable:
    """d2(t, t2)ᵢ = hvp(eᵢ, t) · t2: one batched call over the elements of the output."""
    output = bind(Term(term.kernel, Rule.value, (index,), term.primals), rank)[index]
    static = output.type.shape[rank:]
    batch_of_one = (1,) * rank
    core = [output.shape[rank + axis] if size is None else size for axis, size in enumerate(static)]
    size = pt.prod(core, dtype="int64")

    unit = pt.tensor(dtype=output.dtype, shape=batch_of_one + static)
    pulled = bind(term.transposed("tangents2", term.tangents2, {index: unit}), rank)
    element = _contract(pulled, term.tangents2, rank)

    basis = pt.eye(size, dtype=output.dtype).reshape((size, *batch_of_one, *core))
    elements = pt.moveaxis(vectorize_graph(element, {unit: basis}), 0, -1)
    batch = [elements.shape[axis] for axis in range(rank)]
    return elements.reshape((*batch, *core)).astype(output.dtype)


def _differentiable(term: Term) -> tuple[int, ...]:
    """The indices of the primals that have derivatives."""
    return tuple(i for i, x in enumerate(term.primals) if term.kernel.is_differentiable(i, x.dtype))


def _is_inexact(variable: TensorVariable) -> bool:
    return np.dtype(variable.dtype).kind in "fc"


def _is_connected(derivative: Variable) -> bool:
    return not isinstance(derivative.type, DisconnectedType)


def _without_zeros(tangents: Mapping[int, TensorVariable | None]) -> Tensors:
    return {index: tangent for index, tangent in tangents.items() if tangent is not None}


def _sum(parts: Variables) -> Variable:
    if not parts:
        return DisconnectedType()()
    first, *rest = parts
    return sum(rest, first)


def _like_input(cotangent: Variable | None, operand: TensorVariable, rank: int) -> Variable:
    """The cotangent with its operand's type. An operand that the batch shares collects from all of it."""
    if cotangent is None:
        return DisconnectedType()()
    if not isinstance(cotangent, TensorVariable):  # PyTensor's mark of a missing derivative
        return cotangent
    shared = [
        axis for axis in range(rank) if operand.type.shape[axis] == 1 and cotangent.type.shape[axis] != 1
    ]
    summed = cotangent.sum(shared, keepdims=True) if shared else cotangent
    return summed.astype(operand.dtype)


@_vectorize_node.register(KernelOp)
def _vectorize(op: KernelOp, node: Apply, *batched: TensorVariable) -> Apply:
    added = max(new.ndim - old.ndim for new, old in zip(batched, node.inputs, strict=True))
    aligned = [pt.atleast_Nd(new, n=old.ndim + added) for new, old in zip(batched, node.inputs, strict=True)]
    first, *_ = bind(op.call.bind(aligned), op.batch_rank + added).values()
    return first.owner


@node_rewriter([KernelOp])
def prune_kernel_results(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """Stops asking for results that nothing reads."""
    used = {i: y for i, y in zip(node.op.call.wanted, node.outputs, strict=True) if fgraph.clients[y]}
    if len(used) == len(node.outputs):
        return None
    kept = bind(replace(node.op.call, wanted=tuple(used)).bind(node.inputs), node.op.batch_rank)
    return {y: kept[i] for i, y in used.items()}


# Late, once the nodes of a value and of its gradient have been merged.
optdb.register(
    "prune_kernel_results", in2out(prune_kernel_results), "fast_run", "fast_compile", position=49.1
)
