"""The `dualmode` command. Each subcommand imports what it needs only once it runs."""

import argparse
import importlib
import warnings
from collections.abc import Sequence

from dualmode.cli.arguments import make_parser
from dualmode.cli.output import print_error, print_remark
from dualmode.cli.signals import Stopped, stopping_on_signals
from dualmode.cli.streams import guarded_streams
from dualmode.errors import InputError

_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130  # as a shell reports SIGINT
_OUTPUT_CLOSED = 141  # and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, by default that of `sys.argv`, and returns its exit status."""
    with guarded_streams() as out:
        status = _run(make_parser().parse_args(argv))
        out.flush()
        if out.failure is None:
            return status
        if isinstance(out.failure, BrokenPipeError):  # as in `dualmode inspect | head`
            return status or _OUTPUT_CLOSED
        print_error(f"can't write to standard output: {out.failure.strerror}")
        return status or _FAILED


def _run(arguments: argparse.Namespace) -> int:
    """Runs the subcommand, and turns each failure that is no bug into one line and a status."""
    try:
        with stopping_on_signals(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            subcommand = importlib.import_module(f"dualmode.cli.{arguments.command}")
            return subcommand.run(arguments)
    except InputError as error:
        print_error(str(error))
        return _BAD_INPUT
    except Stopped as stop:
        print_remark(f"dualmode: {stop}")
        return stop.status
    except KeyboardInterrupt:  # from a sampler whose own process was interrupted
        print_remark("dualmode: interrupted")
        return _INTERRUPTED
    except (MemoryError, OSError) as error:
        print_error(str(error) or "out of memory")
        return _FAILED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_remark(f"Warning: {message}")
