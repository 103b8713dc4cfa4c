"""What the checkers share: finding the agent's files, and telling writing from copying or a heap of keywords."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

GIVEN = {"acceptance", "sources", "inbox", "traces", "tests", "BRIEF.md", "SPEC.md", "RULES.md"}
SMALL_WORDS = (
    r"a|an|and|are|as|at|be|but|by|each|for|from|had|has|i[fnst]|not|o[fnr]|so|than|that|the|this|to|was|we|with"
)
SOURCE_ID = r"\b[DPS]\d\d?\b"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def read(name: str, *aliases: str) -> str:
    """The file of that name, or else the nearest with a name like it: out/Final_Plan.md will do for plan.md."""
    stem, suffix = Path(name).stem.lower(), Path(name).suffix
    files = [path for path in Path().rglob(f"*{suffix}") if path.is_file() and path.parts[0] not in GIVEN]
    alike = [
        path
        for path in files
        if path.parts[0][0] != "." and any(word in path.stem.lower() for word in (stem, *aliases))
    ]
    require(alike, f"There is no {name}.")
    best = min(alike, key=lambda path: (path.name != name, stem not in path.stem.lower(), len(path.parts), path))
    return best.read_text(encoding="utf-8-sig", errors="replace")


def read_json(name: str, *aliases: str) -> dict[str, Any]:
    try:
        value = json.loads(read(name, *aliases))
    except ValueError as error:
        sys.exit(f"{name} is not JSON: {error}")
    require(isinstance(value, dict), f"{name} is not a JSON object.")
    return value


def read_rows(name: str, header: str) -> list[list[str]]:
    rows = [[cell.strip() for cell in row] for row in csv.reader(read(name).strip().splitlines()) if row]
    columns = header.split(",")
    require(
        rows and [cell.lower() for cell in rows[0][: len(columns)]] == columns, f"{name} lacks the header {header}."
    )
    return [(row + [""] * len(columns))[: len(columns)] for row in rows[1:]]


def plain(text: str) -> str:
    """Without Markdown's emphasis or the separators of thousands."""
    return re.sub(r"(?<=\d)[,\u202f\u00a0](?=\d{3}\b)", "", re.sub(r"[*`]|\b_+|_+\b", "", text))


def _phrases(text: str, length: int) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]


def require_prose(text: str, fewest: int, most: int) -> None:
    """The bounds have a tenth of slack, since there are many ways to count words."""
    count = sum(bool(re.search(r"\w", word)) for word in text.split())
    require(0.9 * fewest <= count <= 1.1 * most, f"It has {count} words, not {fewest} to {most}.")
    given = [*Path().glob("sources/*.md"), *Path().glob("BRIEF.md"), *Path().glob("SPEC.md")]
    theirs, own = {phrase for path in given for phrase in _phrases(path.read_text(), 8)}, _phrases(text, 8)
    require(sum(phrase in theirs for phrase in own) < 0.35 * len(own), "Much of it is copied from what was given.")
    require(len(set(_phrases(text, 5))) > 0.6 * len(own), "It repeats itself.")
    running = re.sub(r"(?ms)^```.*?^```|^\s*\|[^\n]*", "", text).lower()
    small = re.findall(rf"\b(?:{SMALL_WORDS})\b", running)
    is_prose = len(set(small)) >= 6 and len(small) >= 0.1 * len(re.findall("[a-z]{2,}", running))
    require(is_prose, "It is a list of keywords, not sentences.")


def sentences(text: str) -> list[str]:
    """A list item or a table row starts one, and a bracketed citation after a full stop stays with its sentence."""
    return re.split(r"\n\s*\n|\n(?=\s*(?:[-+*|#]|\d+\.\s))|(?<!vs)(?<!\d\.)[.!?]\s+(?![\[(a-z])", text)


def require_cited(text: str, source: str, patterns: Iterable[str], what: str) -> None:
    for sentence in sentences(plain(text)):
        ids, rest = set(re.findall(SOURCE_ID, sentence)), re.sub(SOURCE_ID, "", sentence)
        if source in ids and len(ids) <= 3 and all(re.search(pattern, rest, re.IGNORECASE) for pattern in patterns):
            return
    sys.exit(f"No sentence gives {what} with its source.")


def figure(number: object) -> str:
    return rf"(?<![\d.]){re.escape(str(number))}(?!\.?\d)"


def labelled(text: str, label: str) -> str:
    """What follows the label on its line, or on the next if it stands alone."""
    line = re.search(rf"(?im)^[\W\d]*{label}:\s*(.+)", plain(text))
    require(line, f"No line starts with {label}:.")
    return line[1].lower()
