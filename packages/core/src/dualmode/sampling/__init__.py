"""NUTS on a `Problem`: settings, the shared warm-up, chains, diagnostics and posterior files."""
