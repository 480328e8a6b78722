"""A workspace's Poisson terms, one per bin, whose sum is the fused kernel.

`pm.compute_log_likelihood` wants the bins apart, and a sampler wants one native call. So they are an Op
of their own until it is clear which: a sum over them becomes `main_logpdf`, and what is left is spelt out.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.scalar import Second
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from dualmode.plugin import Model, log_poisson
from dualmode_pymc.broadcasting import batch_shape, check_batch
from dualmode_pymc.graphs import Storage, SymbolicShape
from dualmode_pymc.op import VersionedOp

T = TypeVar("T")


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
        """The terms, spelt out from the expected yields."""
        rates, *_ = self.model.yields_kernel(pars, table)
        return log_poisson(counts, rates, pt, pt.gammaln).astype(pars.dtype)

    def total(self, pars: TensorVariable, table: TensorVariable, counts: TensorVariable) -> TensorVariable:
        """Their sum over the bins, from the fused kernel."""
        total, *_ = self.model.density_kernel(constrained=False)(pars, table, counts)
        return total

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: Storage) -> None:
        pars, _, counts = inputs
        rates = self.model.numpy_yields(pars)
        check_batch("HistFactory", _batched(node.inputs), [rates.shape, counts.shape], counts.ndim - 1)
        [cell], [terms] = storage, node.outputs
        cell[0] = log_poisson(counts, rates).astype(terms.dtype)

    def shapes(self, node: Apply, input_shapes: Sequence[SymbolicShape]) -> list[SymbolicShape]:
        [terms] = node.outputs
        batch = batch_shape(_batched(node.inputs), _batched(input_shapes), terms.ndim - 1)
        return [(*batch, pt.constant(self.model.n_bins, dtype="int64"))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        [weights] = cotangents
        pars, table, counts = inputs
        pars, counts = pars.copy(), counts.copy()  # independent, even if one is computed from the other
        if (shared := _weight_of_all_bins(weights)) is not None:
            total = self.total(pars, table, counts)
            known = {total: pt.second(total, shared)}
        else:
            known = {self.apart(pars, table, counts): weights}
        by_pars, by_counts = pytensor.grad(None, [pars, counts], known_grads=known)
        return [by_pars, pytensor.gradient.DisconnectedType()(), by_counts]


def _batched(per_input: Sequence[T]) -> list[T]:
    """The entries of the inputs that have batch axes."""
    pars, _table, counts = per_input
    return [pars, counts]


def _weight_of_all_bins(weights: TensorVariable) -> TensorVariable | None:
    """The one cotangent that fills all the bins, if `weights` is the pullback of a sum over them."""
    if not (weights.owner and isinstance(getattr(weights.owner.op, "scalar_op", None), Second)):
        return None
    _, filling = weights.owner.inputs
    return filling[..., 0] if filling.type.shape[-1] == 1 else None


@_vectorize_node.register(BinTerms)
def _vectorize(op: BinTerms, node: Apply, *batched: TensorVariable) -> Apply:
    return op.make_node(*batched)


@register_canonicalize
@node_rewriter([Sum])
def fuse_summed_bins(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable] | None:
    """Replaces a sum over the bins' terms with the fused kernel."""
    [terms] = node.inputs
    axes = range(terms.ndim) if node.op.axis is None else node.op.axis
    if not (terms.owner and isinstance(terms.owner.op, BinTerms) and terms.ndim - 1 in axes):
        return None
    total = terms.owner.op.total(*terms.owner.inputs)
    return [total.sum([axis for axis in axes if axis < total.ndim]).astype(node.outputs[0].dtype)]


@node_rewriter([BinTerms])
def spell_out_bins(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    """Replaces the terms that no sum has taken with their formula."""
    return [node.op.apart(*node.inputs)]


# Between stabilize, the last pass that PyMC runs before it differentiates, and specialize.
optdb.register("spell_out_bins", in2out(spell_out_bins), "fast_run", "fast_compile", position=1.9)
