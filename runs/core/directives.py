"""Standing directives: a few short rules that every run gets, each for a limited time."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo

from runs.core.errors import BadInput
from runs.core.text import one_line

FILE = "standing.md"
MAX_DIRECTIVES, MAX_CHARACTERS = 8, 400
LIFETIME, WARNING = timedelta(days=14), timedelta(days=3)
_BULLET = re.compile(r"(?:[-*+\u2022]|\d{1,2}[.)])\s+")
_RULE = re.compile(r"=+|--+|([-*_])(?: *\1){2,}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})\b"
_MARKUP = re.compile(r"""[*_`"'\[\]()<>\u2018-\u201d]""")
_UNTIL = re.compile(
    r"\b(?:until|till)[\s:]+(?:(?:the|end of|and including|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?)\s+)*"
)
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)",
    rf"{_DAY}(?: of |\.? |-)?{_MONTH},?[ -]{_YEAR}",
    rf"{_MONTH} {_DAY},? {_YEAR}",
    rf"(?P<either>\d\d?)[-/.](?P<other>\d\d?)[-/.]{_YEAR}",
)
_PART_OF_A_DATE = re.compile(rf"(?:{_DAY}(?: of |\.? |-)?)?{_MONTH}|20\d\d[-/]\d|\d\d?/\d\d?\b(?! of)")


def directives_in(text: str) -> list[str]:
    """Each item of a list is one, and so is each paragraph that is none. Headings and rules are not."""
    found: list[str] = []
    is_open = is_item = False
    for line in re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).splitlines():
        words, bullet = line.strip(), _BULLET.match(line.strip())
        if _RULE.fullmatch(words):
            # It underlines a heading, unless it is dashes that only set a sentence apart from the next.
            if is_open and not is_item and (words[0] == "=" or (words[:2] == "--" and found[-1][-1] not in ".!")):
                found.pop()
            is_open = False
        elif not words or words.startswith("#") or words.lower() == "(none)":
            is_open = False
        elif bullet or not is_open:
            found.append(words[bullet.end() if bullet else 0 :])
            is_open, is_item = True, bool(bullet)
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
            stated_day(each)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None


def check_text(text: str) -> None:
    if not 0 < len(text) <= MAX_CHARACTERS:
        raise BadInput(
            f'The directive "{one_line(text, 40)}" has {len(text):,} characters, and may have 1 to {MAX_CHARACTERS}.'
        )


def stated_day(text: str) -> date | None:
    """From words such as "until 2027-01-15" or "until 15 January 2027". Raises BadInput if the day is in doubt."""
    plain = " ".join(_MARKUP.sub(" ", text.lower()).split())
    endings = [plain[found.end() :] for found in _UNTIL.finditer(plain)]
    try:
        for found in (re.match(pattern, ending) for ending in endings for pattern in _DATES):
            if found:
                return _day(found.groupdict())
        if any(map(_PART_OF_A_DATE.match, endings)):
            raise ValueError("a date that lacks its day or its year")
    except ValueError as error:
        raise BadInput(
            f'The directive "{one_line(text, 40)}" runs until {error}. Write it like "until 2027-01-15".'
        ) from None
    return None


def _day(parts: Mapping[str, str]) -> date:
    if "either" in parts:
        month, day = sorted(int(parts[name]) for name in ("either", "other"))
        if month < day <= 12:
            raise ValueError("a date whose day and month could be either way round")
    else:
        named = parts["month"]
        month, day = int(named) if named.isdigit() else _MONTHS.index(named[:3]) + 1, int(parts["day"])
    try:
        return date(int(parts["year"]), month, day)
    except ValueError:
        raise ValueError("a day that does not exist") from None


def expiry(day: date | None, now: datetime, zone: tzinfo) -> datetime:
    """One that is given a day holds through that day."""
    return datetime.combine(min(day, date(9000, 1, 1)) + timedelta(days=1), time(), zone) if day else now + LIFETIME


def as_list(texts: Iterable[str]) -> str:
    return "".join(f"- {text}\n" for text in texts)
