"""The `dualmode` command. Each subcommand imports what it needs only once it runs."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from dualmode.cli.arguments import make_parser
from dualmode.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):  # a name from a file may not fit the terminal's encoding
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(arguments)
    except InputError as error:
        print(f"dualmode: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dualmode: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `dualmode inspect | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MemoryError, OSError) as error:  # such as a full disk
        print(f"dualmode: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1


def _run(arguments: argparse.Namespace) -> int:
    status: int = importlib.import_module(f"dualmode.cli.{arguments.command}").run(arguments)
    sys.stdout.flush()
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
