"""One PyTensor Op for every rule of every kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, vectorize_graph
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.exceptions import ShapeError

from dualmode.plugin import LINEAR_GROUPS, Call, Rule, Term, evaluate
from dualmode_pymc.broadcasting import batch_shape, check_batch
from dualmode_pymc.shapes import result_types

Tensors = Mapping[int, TensorVariable]


class VersionedOp(Op):
    """Gives an Op with `pullback`, `pushforward` and `shapes` the methods that each PyTensor calls."""

    def shapes(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    if hasattr(Op, "pullback"):

        def infer_shape(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
            return self.shapes(node, input_shapes)

    else:  # PyTensor 2

        def infer_shape(self, _: Any, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:  # type: ignore[misc]
            return self.shapes(node, input_shapes)

        def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> Any:
            return self.pullback(inputs, outputs, output_grads)

        def R_op(self, inputs: Any, eval_points: Any) -> Any:
            tangents = [DisconnectedType()() if t is None else t for t in eval_points]
            pushed = self.pushforward(inputs, self.make_node(*inputs).outputs, tangents)
            return [None if isinstance(t.type, DisconnectedType) else t for t in pushed]


class KernelOp(VersionedOp):
    """Runs a `Call`. Every operand starts with `batch_rank` axes, which broadcast as `Elemwise`'s do."""

    __props__ = ("call", "batch_rank", "gufunc_signature")

    def __init__(self, call: Call, batch_rank: int, gufunc_signature: str) -> None:
        self.call, self.batch_rank, self.gufunc_signature = call, batch_rank, gufunc_signature

    def __str__(self) -> str:
        return f"Kernel{{{self.call}}}"

    def make_node(self, *operands: Any) -> Apply:
        inputs = [pt.as_tensor_variable(x) for x in operands]
        return Apply(self, inputs, [kind() for kind in result_types(self.call, inputs, self.batch_rank)])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Any) -> None:
        check_batch(self.call.kernel.label, node.inputs, [x.shape for x in inputs], self.batch_rank)
        for cell, result in zip(storage, evaluate(self.call.bind(inputs), self.batch_rank), strict=True):
            cell[0] = result

    def shapes(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        batch = batch_shape(node.inputs, input_shapes, self.batch_rank)
        cores = []
        for index, output in zip(self.call.wanted, node.outputs, strict=True):
            primal, static = self.call.primal_like(index), output.type.shape[self.batch_rank :]
            if primal is None and None in static:
                raise ShapeError("only the kernel knows this shape")
            cores.append(static if primal is None else input_shapes[primal][self.batch_rank :])
        return [tuple(pt.as_tensor_variable(n, dtype="int64") for n in (*batch, *core)) for core in cores]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        call, term = self.call, self.call.bind(node.inputs)
        smooth = [
            call.is_smooth(index) and np.dtype(y.dtype).kind in "fc"
            for index, y in zip(call.wanted, node.outputs, strict=True)
        ]
        reads_primals = call.rule is Rule.value or not call.kernel.is_linear
        moves = [
            reads_primals and call.kernel.is_differentiable(i, x.dtype) for i, x in enumerate(term.primals)
        ]
        moves += [False] * len(term.residuals)
        moves += [True] * (len(node.inputs) - len(moves))
        return [[moving and result for result in smooth] for moving in moves]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        term, rank = self.call.bind(inputs), self.batch_rank
        pattern = self.connection_pattern(outputs[0].owner)
        given = zip(term.wanted, cotangents, outputs, zip(*pattern, strict=True), strict=True)
        weights = {i: c.astype(y.dtype) for i, c, y, linked in given if _is_connected(c) and any(linked)}
        moving = tuple(i for i, x in enumerate(term.primals) if term.kernel.is_differentiable(i, x.dtype))
        pulled = self.call.bind([None] * len(inputs))
        if weights:
            if term.rule in (Rule.value, Rule.value_and_grad):
                by_primal = _pull_value(term, outputs, moving, weights, rank)
            elif term.kernel.is_linear:
                by_primal = {}
            elif term.rule in (Rule.jvp, Rule.vjp):
                raised, group = term.along({})
                by_primal = bind(raised.transposed(group, moving, weights), rank)
            else:
                by_primal = {i: grad_not_implemented(self, i, inputs[i], _THIRD_ORDER) for i in moving}
            pulled = replace(pulled, primals=tuple(by_primal.get(i) for i in range(len(term.primals))))
            for group in LINEAR_GROUPS:
                if operands := getattr(term, group):
                    pulled = pulled.with_group(group, bind(term.transposed(group, operands, weights), rank))
        return [_like_input(c, x, rank) for c, x in zip(pulled.operands, inputs, strict=True)]

    def pushforward(self, inputs: Any, outputs: Any, tangents: Any) -> list[Any]:
        term, rank = self.call.bind(inputs), self.batch_rank
        pairs = zip(tangents, inputs, strict=True)
        dots = self.call.bind(t.astype(x.dtype) if _is_connected(t) else None for t, x in pairs)
        moves = {
            i: t
            for i, t in enumerate(dots.primals)
            if t is not None and term.kernel.is_differentiable(i, t.dtype)
        }
        if term.rule in (Rule.value, Rule.value_and_grad):
            parts = [_push_value(term, outputs, moves, rank)] if moves else []
        else:
            groups = {g: {i: t for i, t in getattr(dots, g).items() if t is not None} for g in LINEAR_GROUPS}
            parts = [bind(part, rank) for part in term.product_rule(moves, groups)]
        sums = [[part[i] for part in parts if i in part] for i in term.wanted]
        return [sum(terms[1:], terms[0]) if terms else DisconnectedType()() for terms in sums]


_THIRD_ORDER = "a kernel has rules up to second order, and this is a third derivative"


def bind(term: Term, batch_rank: int) -> dict[int, TensorVariable]:
    """The wanted results of a term, by index."""
    if not term.wanted:
        return {}
    if term.rule is Rule.d2 and not term.kernel.has(Rule.d2):
        return {index: _d2_from_hvp(term, index, batch_rank) for index in term.wanted}
    kinds = result_types(term.call, term.operands, batch_rank)

    def cores(prefix: str, variables: Sequence[Any]) -> str:
        return ",".join(
            f"({','.join(f'{prefix}{i}_{n}' for n in range(x.ndim))})" for i, x in enumerate(variables)
        )

    op = KernelOp(term.call, batch_rank, f"{cores('i', term.operands)}->{cores('o', kinds)}")
    return dict(zip(term.wanted, op.make_node(*term.operands).outputs, strict=True))


def _whole(term: Term, outputs: Sequence[TensorVariable], rank: int) -> Tensors:
    """All results of a value node: its own outputs, unless some were pruned."""
    complete = term.complete([x.dtype for x in term.primals])
    return (
        dict(zip(term.wanted, outputs, strict=True)) if complete.call == term.call else bind(complete, rank)
    )


def _curvature(term: Term, wanted: Sequence[int], tangents: Tensors, dtype: str, rank: int) -> Tensors:
    one = pt.as_tensor_variable(np.ones((1,) * rank, dtype))
    return bind(Term(term.kernel, Rule.hvp, tuple(wanted), term.primals, (), {0: one}, tangents), rank)


def _pull_value(term: Term, outputs: Any, moving: tuple[int, ...], weights: Tensors, rank: int) -> Tensors:
    results, first = _whole(term, outputs, rank), term.call.n_values
    if not term.kernel.has(Rule.value_and_grad):
        saved = tuple(x for i, x in results.items() if i >= first)
        return bind(Term(term.kernel, Rule.vjp, moving, term.primals, saved, weights), rank)
    # The gradient is an output of the same node, which makes logp and dlogp one native call.
    pulled = {}
    if 0 in weights:
        pulled = {
            i: pt.shape_padright(weights[0], results[first + i].ndim - rank) * results[first + i]
            for i in moving
        }
    if tangents := {i - first: weight for i, weight in weights.items() if i}:
        bent = _curvature(term, moving, tangents, results[0].dtype, rank)
        pulled = {i: pulled[i] + x if pulled else x for i, x in bent.items()}
    return pulled


def _push_value(term: Term, outputs: Any, moves: Tensors, rank: int) -> Tensors:
    results, first = _whole(term, outputs, rank), term.call.n_values
    if not term.kernel.has(Rule.value_and_grad):
        smooth = tuple(
            i for i in term.wanted if term.call.is_smooth(i) and np.dtype(results[i].dtype).kind in "fc"
        )
        saved = tuple(x for i, x in results.items() if i >= first)
        return bind(Term(term.kernel, Rule.jvp, smooth, term.primals, saved, tangents=moves), rank)
    bent = _curvature(term, [i - first for i in term.wanted if i >= first], moves, results[0].dtype, rank)
    slope = _contract({i: results[first + i] for i in moves}, moves, rank)
    return {0: slope.astype(results[0].dtype)} | {first + i: x for i, x in bent.items()}


def _contract(left: Tensors, right: Tensors, rank: int) -> TensorVariable:
    return pt.add(*((left[i] * x).sum(tuple(range(rank, x.ndim))) for i, x in right.items()))


def _d2_from_hvp(term: Term, index: int, rank: int) -> TensorVariable:
    """d2(t, t2)ᵢ = hvp(eᵢ, t) · t2: one batched call over the elements of the output."""
    like = bind(Term(term.kernel, Rule.value, (index,), term.primals), rank)[index]
    core = like.type.shape[rank:]
    shape = [like.shape[rank + axis] if size is None else size for axis, size in enumerate(core)]
    size, unit = pt.prod(shape, dtype="int64"), pt.tensor(dtype=like.dtype, shape=(1,) * rank + core)
    pulled = bind(term.transposed("tangents2", term.tangents2, {index: unit}), rank)
    basis = pt.eye(size, dtype=like.dtype).reshape((size, *[1] * rank, *shape))
    rows = pt.moveaxis(vectorize_graph(_contract(pulled, term.tangents2, rank), {unit: basis}), 0, -1)
    return rows.reshape((*(rows.shape[axis] for axis in range(rank)), *shape)).astype(like.dtype)


def _is_connected(derivative: Any) -> bool:
    return not isinstance(derivative.type, DisconnectedType)


def _like_input(cotangent: Any, operand: TensorVariable, rank: int) -> Any:
    """An operand that the batch shares collects from all of it."""
    if not isinstance(cotangent, TensorVariable):
        return DisconnectedType()() if cotangent is None else cotangent
    shared = [axis for axis in range(rank) if operand.type.shape[axis] == 1 != cotangent.type.shape[axis]]
    return (cotangent.sum(shared, keepdims=True) if shared else cotangent).astype(operand.dtype)


@_vectorize_node.register(KernelOp)
def _vectorize(op: KernelOp, node: Apply, *batched: TensorVariable) -> Apply:
    added = max(new.ndim - old.ndim for new, old in zip(batched, node.inputs, strict=True))
    aligned = [pt.atleast_Nd(new, n=old.ndim + added) for new, old in zip(batched, node.inputs, strict=True)]
    return next(iter(bind(op.call.bind(aligned), op.batch_rank + added).values())).owner


@node_rewriter([KernelOp])
def prune_kernel_results(fgraph: FunctionGraph, node: Apply) -> dict[Any, Any] | None:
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
