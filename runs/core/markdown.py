"""Writing Markdown in which text from users and agents stays text."""

import re
from collections.abc import Iterable, Sequence

from runs.core.text import one_line

# An underscore inside a word starts no emphasis, so names such as batch_a stay readable.
_SIGNS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^#")


def plain(text: object) -> str:
    return _SIGNS.sub(lambda sign: "\\" + sign[0], one_line(str(text), 20_000))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
