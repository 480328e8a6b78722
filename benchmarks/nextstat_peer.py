"""NextStat, through its public Python interface. It is under the AGPL, so it is only ever run.

Its default interpolation is code4 and code4p, as ours is: `gradient.py` checks that the answers are equal.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

from dualmode import histfactory

try:
    import nextstat
except ModuleNotFoundError:
    raise SystemExit("this benchmark needs its peers: use `uv run --group benchmarks`") from None


def load(path: Path) -> Any:
    return nextstat.HistFactoryModel.from_workspace(path.read_text())


class NextStat:
    def __init__(self, path: Path, model: histfactory.Model) -> None:
        self.peer = load(path)
        ours = {name: i for i, name in enumerate(model.par_names)}
        # It adds a POI that the measurement names and no sample has. That takes the spare place at the end.
        self.order = np.array([ours.get(name, len(ours)) for name in self.peer.parameter_names()])
        self.free = [
            name for name in self.peer.parameter_names() if name in ours and not model.held[ours[name]]
        ]

    def arrange(self, points: np.ndarray) -> list[list[float]]:
        return np.pad(points, ((0, 0), (0, 1)), constant_values=1)[:, self.order].tolist()

    def value_and_grad(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        [theirs], gradient = self.arrange(point[None]), np.zeros(len(point) + 1)
        gradient[self.order] = self.peer.grad_nll(theirs)
        return -self.peer.nll(theirs), -gradient[:-1]

    def gradients(self, points: np.ndarray) -> Any:
        """A loop of n gradients. It leaves out the value, which would be a call of its own."""
        arranged = self.arrange(points)
        return lambda n: [self.peer.grad_nll(arranged[i % len(arranged)]) for i in range(n)]

    def sample(self, length: int, **options: Any) -> tuple[float, np.ndarray]:
        """Two chains of `length` warm-up steps and as many draws: the seconds, and the draws."""
        began = time.perf_counter()
        result = nextstat.sample(self.peer, n_chains=2, n_warmup=length, n_samples=length, **options)
        return time.perf_counter() - began, np.stack(
            [result["posterior"][name] for name in self.free], axis=-1
        )
