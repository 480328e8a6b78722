import json
import subprocess
import sys
from typing import NamedTuple

from dualmode.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def run(capfd, *arguments):
    """Runs the command line in this process."""
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    return Outcome(status, *capfd.readouterr())


def in_shell(script, *arguments):
    """The command line in a process of its own, as `"$@"` in a bash script that limits or redirects it."""
    # Python would cut its own bytecode files short at a limit on the size of files.
    dualmode = [sys.executable, "-B", "-m", "dualmode", *map(str, arguments)]
    return ["bash", "-c", script, "bash", *dualmode]


def run_in_shell(script, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run(in_shell(script, *arguments), text=True, timeout=120, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)
