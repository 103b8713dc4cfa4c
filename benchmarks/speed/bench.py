"""What every row is given."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.speed.environments import Peers
from benchmarks.speed.model import InstantModel


@dataclass(frozen=True)
class Bench:
    # The row's own, and empty at first.
    folder: Path
    model: InstantModel
    # None when only Tackroom is measured.
    peers: Peers | None
    is_quick: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def median_of(self, repeats: int, what: str, measure: Callable[[], float]) -> float:
        figures = [measure() for _ in range(self.size(repeats, quick=1))]
        note(f"{what}: {', '.join(f'{figure:.4g}' for figure in figures)}")
        return median(figures)


def note(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)
