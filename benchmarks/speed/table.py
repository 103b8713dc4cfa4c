"""Figures, their targets, and the Markdown table that shows them."""

from collections.abc import Iterable
from dataclasses import dataclass

_HEADINGS = ("Work", "Tackroom", "Peer", "Ratio", "Target", "Result")


@dataclass(frozen=True)
class Target:
    """A bound on our figure over the peer's, or with `is_absolute` on our figure itself."""

    bound: float
    is_floor: bool = False
    is_absolute: bool = False


@dataclass(frozen=True)
class Line:
    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.theirs else None

    @property
    def result(self) -> str:
        judged = self.ours if self.target and self.target.is_absolute else self.ratio
        if self.target is None or judged is None:
            return ""
        is_met = judged >= self.target.bound if self.target.is_floor else judged <= self.target.bound
        return "met" if is_met else "missed"

    def cells(self) -> tuple[str, ...]:
        theirs = "" if self.theirs is None else f"{self.peer}: {_number(self.theirs)} {self.unit}"
        ratio = "" if self.ratio is None else _number(self.ratio)
        return self.work, f"{_number(self.ours)} {self.unit}", theirs, ratio, self._target(), self.result

    def _target(self) -> str:
        if self.target is None:
            return ""
        bound = f"{'≥' if self.target.is_floor else '≤'} {self.target.bound:.3g}"
        return f"{bound} {self.unit}" if self.target.is_absolute else f"ratio {bound}"


def heading() -> str:
    return f"{_row(_HEADINGS)}\n|{'---|' * len(_HEADINGS)}"


def markdown(lines: Iterable[Line]) -> str:
    return "\n".join([heading(), *(_row(line.cells()) for line in lines)])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
