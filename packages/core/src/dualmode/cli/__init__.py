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

_INTERRUPTED, _OUTPUT_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    with guarded_streams() as out:
        status = _run(make_parser().parse_args(argv))
        out.flush()
        if out.failure is None:
            return status
        if isinstance(out.failure, BrokenPipeError):  # as in `dualmode inspect | head`
            return status or _OUTPUT_CLOSED
        print_error(f"can't write to standard output: {out.failure.strerror}")
        return status or 1


def _run(arguments: argparse.Namespace) -> int:
    try:
        with stopping_on_signals(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = importlib.import_module(f"dualmode.cli.{arguments.command}").run(arguments)
            return status
    except InputError as error:
        print_error(str(error))
        return 2
    except Stopped as stop:
        print_remark(f"dualmode: {stop}")
        return stop.status
    except KeyboardInterrupt:  # from a sampler whose own process was interrupted
        print_remark("dualmode: interrupted")
        return _INTERRUPTED
    except (MemoryError, OSError) as error:
        print_error(str(error) or "out of memory")
        return 1


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_remark(f"Warning: {message}")
