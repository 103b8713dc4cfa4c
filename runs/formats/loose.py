"""JSON written by other programs, in which any key may be absent, null or of another type."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from runs.core.text import storable

MAX_COUNT = 10**12
# Stands in where a record has no time at all.
NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)
# A session that stops mid-turn may be waiting for a tool. After this long it is taken to have been stopped.
RECENT = timedelta(minutes=30)


class TooDeep(ValueError):
    pass


def parse_json(data: bytes | str, max_nesting: int) -> Any:
    """Raises ValueError."""
    too_deep = TooDeep(f"it is nested more than {max_nesting} levels deep")
    try:
        value = json.loads(data, strict=False)
    except RecursionError:
        raise too_deep from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_nesting):
        members = (member for each in level for member in (each.values() if isinstance(each, dict) else each))
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return value
    raise too_deep


class Loose:
    """A value that answers every question, with an empty answer where it holds nothing of the kind asked for."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __getitem__(self, key: str) -> "Loose":
        return Loose(self.value.get(key) if isinstance(self.value, dict) else None)

    def __iter__(self) -> Iterator["Loose"]:
        return map(Loose, self.value if isinstance(self.value, list) else ())

    def __bool__(self) -> bool:
        return bool(self.value)

    def items(self) -> list[tuple[str, "Loose"]]:
        pairs = self.value.items() if isinstance(self.value, dict) else ()
        return [(storable(key), Loose(value)) for key, value in pairs]

    @property
    def text(self) -> str:
        return storable(self.value) if isinstance(self.value, str) else ""

    @property
    def shown(self) -> str:
        """Text as it is, and anything else as JSON."""
        is_plain = self.value is None or isinstance(self.value, str)
        return self.text if is_plain else storable(json.dumps(self.value, ensure_ascii=False))

    @property
    def number(self) -> float | None:
        is_number = isinstance(self.value, int | float) and not isinstance(self.value, bool)
        return float(self.value) if is_number and abs(self.value) < 1e18 and math.isfinite(self.value) else None

    @property
    def count(self) -> int | None:
        return round(number) if (number := self.number) is not None and 0 <= number <= MAX_COUNT else None

    @property
    def time(self) -> datetime | None:
        """From ISO text, taken as UTC if it names no zone, or from milliseconds since 1970."""
        try:
            milliseconds = self.number
            at = datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else datetime.fromisoformat(self.text)
        except (ValueError, OverflowError, OSError):
            return None
        return at.replace(tzinfo=at.tzinfo or UTC) if 1970 < at.year < 3000 else None

    @property
    def prose(self) -> str:
        """The text of a message, which is a string or a list of blocks."""
        parts = (
            block.text or block["text"].text or _MEDIA.get(block["type"].text, "")
            for block in (self if isinstance(self.value, list) else [self])
        )
        return "\n".join(filter(None, parts))


_MEDIA = {"image": "[an image]", "audio": "[a sound]", "document": "[a document]"}


def is_recent(at: datetime) -> bool:
    return abs(datetime.now(UTC) - at) < RECENT


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return max(0.0, (end - start).total_seconds()) if start and end else None
