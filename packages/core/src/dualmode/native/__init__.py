"""dualmode's own NUTS, for workspaces. It needs no framework, and compiles nothing."""

from dualmode.sampling.nuts.entry import sample

__all__ = ["sample"]
