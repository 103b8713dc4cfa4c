"""Line differences between two texts."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

# Comparing takes time that grows with the square of the length, and an agent chooses the length.
MAX_LINES = 3000
CONTEXT_LINES = 3


@dataclass(frozen=True)
class Line:
    kind: Literal["same", "added", "removed", "gap"]
    text: str = ""
    old_number: int | None = None
    new_number: int | None = None


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def diff_lines(before: str, after: str) -> list[Line] | None:
    """None if the texts are too long to compare."""
    old, new = lines_of(before), lines_of(after)
    if min(len(old), len(new)) > MAX_LINES:
        return None
    lines: list[Line] = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        lines += [Line("gap")] if lines else []
        for tag, old_from, old_to, new_from, new_to in group:
            if tag == "equal":
                lines += [Line("same", old[i], i + 1, i - old_from + new_from + 1) for i in range(old_from, old_to)]
            else:
                lines += [Line("removed", old[i], old_number=i + 1) for i in range(old_from, old_to)]
                lines += [Line("added", new[i], new_number=i + 1) for i in range(new_from, new_to)]
    return lines
