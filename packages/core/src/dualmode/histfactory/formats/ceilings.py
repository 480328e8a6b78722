"""How large an input may be. Each ceiling is far above any published model, and keeps a refusal quick."""

from dualmode.errors import InputError

FILE_BYTES = 2**30
"""Before and after decompression."""
NESTING = 64
COPIED_BYTES = 2**23
"""By one JSON Patch, each of whose copies could double the workspace."""
BINS = 1_000_000
PARAMETERS = 200_000
SAMPLES_IN_A_CHANNEL = 1_000
ENTRIES = 50_000_000
"""Pairs of a modifier and a bin."""
STEPS = 1_000
"""Of one formula, with those of the functions that it uses."""
BRACKETS = 16
FUNCTIONS = 4
"""How deep brackets and named functions may nest. Together they keep the parser within Python's stack."""


def require_at_most(count: int, most: int, what: str, remedy: str = "merge bins or prune modifiers") -> None:
    if count > most:
        raise InputError(f"there are {count:,} {what}, and dualmode's limit is {most:,}; {remedy}")
