import contextlib

import jax


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles meanwhile."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
