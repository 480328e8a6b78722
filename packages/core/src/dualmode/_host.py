"""Stands in for the native host, `csrc/host/module.cpp`, where that has not been built.

Python prefers the compiled module of this name, so this file runs only if it is missing. Tools that read
source, such as import-linter, find the host here; `_host.pyi` has its types.
"""

raise ImportError(
    "dualmode's compiled module is missing; build and install it with `pip install ./packages/core`"
)
