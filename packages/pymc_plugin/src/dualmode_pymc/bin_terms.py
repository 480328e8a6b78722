"""A workspace's Poisson terms, one per bin, whose sum is the fused kernel.

`pm.compute_log_likelihood` wants the bins apart, and a sampler wants one native call. So they are an Op
of their own until it is clear which: a sum over them becomes `main_logpdf`, and what is left is spelt out.
"""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.scalar import Second
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from dualmode.plugin import Model, log_poisson
from dualmode_pymc.broadcasting import batch_shape, check_batch
from dualmode_pymc.op import VersionedOp


class BinTerms(VersionedOp):
    """(pars, table, counts) -> the log density of each count. Leading axes broadcast."""

    __props__ = ("model",)

    def __init__(self, model: Model) -> None:
        self.model = model
        self.gufunc_signature = "(p),(t),(b)->(b)"

    def __str__(self) -> str:
        return "BinTerms"

    def make_node(self, pars: TensorVariable, table: TensorVariable, counts: TensorVariable) -> Apply:
        rank = max(pars.ndim, counts.ndim)
        inputs = [pt.atleast_Nd(pars, n=rank), table, pt.atleast_Nd(counts, n=rank)]
        return Apply(self, inputs, [self.apart(*inputs).type()])

    def apart(self, pars: TensorVariable, table: TensorVariable, counts: TensorVariable) -> TensorVariable:
        rates = self.model.yields_kernel(pars, table)[0]
        return log_poisson(counts, rates, pt, pt.gammaln).astype(pars.dtype)

    def total(self, *inputs: TensorVariable) -> TensorVariable:
        return self.model.density_kernel(constrained=False)(*inputs)[0]

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Any) -> None:
        rates, counts = self.model.numpy_yields(inputs[0]), inputs[2]
        check_batch("HistFactory", node.inputs[::2], [rates.shape, counts.shape], counts.ndim - 1)
        storage[0][0] = log_poisson(counts, rates).astype(node.outputs[0].dtype)

    def shapes(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        batch = batch_shape(node.inputs[::2], input_shapes[::2], node.outputs[0].ndim - 1)
        return [(*batch, pt.constant(self.model.n_bins, dtype="int64"))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        [weights], table = cotangents, inputs[1]
        pars, counts = inputs[0].copy(), inputs[2].copy()  # apart, even if one is computed from the other
        filled = weights.owner and isinstance(getattr(weights.owner.op, "scalar_op", None), Second)
        if filled and weights.owner.inputs[1].type.shape[-1] == 1:  # the pullback of a sum over the bins
            total = self.total(pars, table, counts)
            known = {total: pt.second(total, weights.owner.inputs[1][..., 0])}
        else:
            known = {self.apart(pars, table, counts): weights}
        by_pars, by_counts = pytensor.grad(None, [pars, counts], known_grads=known)
        return [by_pars, pytensor.gradient.DisconnectedType()(), by_counts]


@_vectorize_node.register(BinTerms)
def _vectorize(op: BinTerms, node: Apply, *batched: TensorVariable) -> Apply:
    return op.make_node(*batched)


@register_canonicalize
@node_rewriter([Sum])
def fuse_summed_bins(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable] | None:
    [terms] = node.inputs
    axes = range(terms.ndim) if node.op.axis is None else node.op.axis
    if not (terms.owner and isinstance(terms.owner.op, BinTerms) and terms.ndim - 1 in axes):
        return None
    total = terms.owner.op.total(*terms.owner.inputs)
    return [total.sum([axis for axis in axes if axis < total.ndim]).astype(node.outputs[0].dtype)]


@node_rewriter([BinTerms])
def spell_out_bins(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    return [node.op.apart(*node.inputs)]


# Between stabilize, the last pass that PyMC runs before it differentiates, and specialize.
optdb.register("spell_out_bins", in2out(spell_out_bins), "fast_run", "fast_compile", position=1.9)
