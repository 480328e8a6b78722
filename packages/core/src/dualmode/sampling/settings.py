"""The options of a sampling run."""

import numbers
from dataclasses import asdict, dataclass
from typing import Any

from dualmode.errors import InputError
from dualmode.threads import usable_cores


@dataclass(frozen=True)
class Settings:
    """The options of a sampling run, which every sampler takes as keywords. Bad ones raise an `InputError`.

    >>> Settings(draws=500, chains=2).keywords()["draws"]
    500
    """

    draws: int = 1000
    """How many draws each chain keeps."""
    warmup: int = 1000
    """How many steps each chain takes before those."""
    chains: int = 4
    seed: int = 0
    target_accept: float | None = None
    """None is 0.8, which a staged warm-up raises to 0.9 and then 0.96 if it meets divergences."""
    max_tree_depth: int = 10
    precondition: bool = True
    """Whether to whiten the density by its Laplace approximation before warm-up."""
    progress: bool = True
    chain_method: str | None = None
    """Threads if "parallel", one batch if "vectorized". None vectorises many chains on an accelerator."""

    def __post_init__(self) -> None:
        ranges = {
            "draws": (1, 10**9),
            "warmup": (0, 10**9),
            "chains": (1, 10**6),
            "seed": (0, 2**63 - 1),
            "max_tree_depth": (1, 30),
        }
        for name, (least, most) in ranges.items():
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}")
        if self.chain_method not in (None, "parallel", "vectorized"):
            raise InputError(f"chain_method must be parallel or vectorized, not {self.chain_method!r}")

    def keywords(self) -> dict[str, Any]:
        """Returns the keywords to call a sampler with. `chain_method` is left out unless it was chosen."""
        return {name: value for name, value in asdict(self).items() if name != "chain_method" or value}

    @property
    def first_target_accept(self) -> float:
        """The target acceptance rate at which warm-up begins."""
        return self.target_accept or 0.8

    @property
    def cores(self) -> int:
        """How many chains run at once."""
        return min(self.chains, usable_cores())
