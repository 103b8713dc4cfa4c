from collections.abc import Collection
from datetime import date, datetime, timedelta
from itertools import count, islice


def due(sent: datetime, days: int, holidays: Collection[date] = ()) -> date:
    if days < 0:
        raise ValueError("days cannot be negative")
    dates = (sent.date() + timedelta(offset) for offset in count(int(sent.hour >= 16)))
    return next(islice((day for day in dates if day.weekday() < 5 and day not in holidays), days, None))
