from collections.abc import Collection
from datetime import date, datetime

from delivery import due
from tracking import code
from weights import grams


def label(serial: int, weight: str, sent: datetime, holidays: Collection[date] = ()) -> str:
    mass = grams(weight)
    return f"{code(serial)} | {mass} g | due {due(sent, 2 if mass <= 2000 else 4, holidays)}"
