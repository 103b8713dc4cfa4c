"""The yard's daily rota."""

DAY = 24 * 60


def minutes_covered(shifts):
    """For how many minutes of the day somebody is on duty."""
    covered = set()
    for shift in shifts:
        first, last = shift.split("-")
        start, end = _minute(first), DAY if last == "24:00" else _minute(last)
        covered.update(minute % DAY for minute in range(start, end if end >= start else end + DAY))
    return len(covered)


def _minute(time):
    hours, minutes = map(int, time.split(":"))
    if not (0 <= hours < 24 and 0 <= minutes < 60):
        raise ValueError(f"{time} is not on the clock")
    return hours * 60 + minutes
