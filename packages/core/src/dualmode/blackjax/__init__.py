"""Workspaces and kernels in BlackJAX. Needs the extra `dualmode[blackjax]`."""

from dualmode.blackjax.density import Unconstrained, unconstrained
from dualmode.blackjax.sampling import sample

__all__ = ["Unconstrained", "sample", "unconstrained"]
