"""Workspaces and kernels in BlackJAX. Needs the extra `dualmode[blackjax]`."""

from dualmode.sampling.blackjax.entry import sample
from dualmode.sampling.blackjax.unconstrained import Unconstrained, unconstrained

__all__ = ["Unconstrained", "sample", "unconstrained"]
