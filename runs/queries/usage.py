"""Tokens and cost, summed from the model calls themselves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import F, Sum
from django.db.models.functions import TruncDate
from django.utils import timezone

from runs.core.usage import TALLY_FIELDS, Tally
from runs.models import ModelCall

SPLITS = ("day", "agent", "model", "purpose")
PERIODS = (7, 30, 90, 365)


@dataclass(frozen=True)
class Usage:
    # One tally for each combination of SPLITS. Days are in UTC.
    cells: dict[tuple[str, ...], Tally]

    @property
    def total(self) -> Tally:
        return sum(self.cells.values(), Tally())

    def by(self, *splits: str) -> dict[tuple[str, ...], Tally]:
        """Days come latest first, and the rest by size."""
        sums: defaultdict[tuple[str, ...], Tally] = defaultdict(Tally)
        for key, tally in self.cells.items():
            sums[tuple(key[SPLITS.index(split)] for split in splits)] += tally
        by_size = sorted(sums.items(), key=lambda item: item[1].input_tokens + item[1].output_tokens, reverse=True)
        return dict(sorted(by_size, key=lambda item: item[0][0], reverse=True) if splits[0] == "day" else by_size)


def usage_over(days: int) -> Usage:
    start = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    keys = {
        "day": TruncDate("at"),
        "agent": F("session__attempt__trial__revision__agent__name"),
        "model": F("model_name"),
    }
    groups = ModelCall.objects.filter(at__gte=start).values("purpose", **keys)
    rows: Iterable[Mapping[str, Any]] = groups.annotate(**{f"sum_{name}": Sum(name) for name in TALLY_FIELDS})
    return Usage(
        {
            tuple(str(row[split]) for split in SPLITS): Tally(*(int(row[f"sum_{name}"]) for name in TALLY_FIELDS))
            for row in rows
        }
    )
