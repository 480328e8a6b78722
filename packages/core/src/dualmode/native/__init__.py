"""dualmode's own NUTS, for workspaces. It needs no framework, and compiles nothing."""

from dualmode.native.sampling import sample

__all__ = ["sample"]
