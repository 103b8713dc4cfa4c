"""Standing directives: a few short rules that every run gets, each for a limited time."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta, tzinfo

from runs.core.errors import BadInput
from runs.core.text import one_line

FILE = "standing.md"
MAX_DIRECTIVES, MAX_CHARACTERS = 8, 400
LIFETIME, WARNING = timedelta(days=14), timedelta(days=3)
_BULLET = re.compile(r"(?:[-*+\u2022]|\d{1,2}[.)])\s+")
_UNTIL = re.compile(r"\buntil:?\s+(\d{4})[-/](\d\d?)[-/](\d\d?)", re.IGNORECASE)


def directives_in(text: str) -> list[str]:
    """Each item of a list is one, and so is each paragraph that is none. Headings are not."""
    found: list[str] = []
    is_open = False
    for line in re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).splitlines():
        words, bullet = line.strip(), _BULLET.match(line.strip())
        if not words or words.startswith("#") or words.lower() == "(none)":
            is_open = False
        elif bullet or not is_open:
            found.append(words[bullet.end() if bullet else 0 :])
            is_open = True
        else:
            found[-1] += f" {words}"
    return list(dict.fromkeys(" ".join(each.split()) for each in found))


def check_file(text: str, name: object) -> None:
    found = directives_in(text)
    if len(found) > MAX_DIRECTIVES:
        raise BadInput(
            f"{name} has {len(found)} directives, and may have {MAX_DIRECTIVES}. Lasting rules go in SOUL.md."
        )
    for each in found:
        try:
            check_text(each)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None


def check_text(text: str) -> None:
    if not 0 < len(text) <= MAX_CHARACTERS:
        raise BadInput(
            f'The directive "{one_line(text, 40)}" has {len(text):,} characters, and may have 1 to {MAX_CHARACTERS}.'
        )
    stated_day(text)


def stated_day(text: str) -> date | None:
    """From words such as "until 2027-01-15"."""
    found = _UNTIL.search(text)
    try:
        return date(*map(int, found.groups())) if found else None
    except ValueError:
        raise BadInput(f'The directive "{one_line(text, 40)}" runs until a day that does not exist.') from None


def expiry(day: date | None, now: datetime, zone: tzinfo) -> datetime:
    """One that is given a day holds through that day."""
    return datetime.combine(min(day, date(9000, 1, 1)) + timedelta(days=1), time(), zone) if day else now + LIFETIME


def as_list(texts: Iterable[str]) -> str:
    return "".join(f"- {text}\n" for text in texts)
