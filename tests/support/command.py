import json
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
