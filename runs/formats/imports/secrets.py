"""Keeping secrets out of what is imported."""

import json
import re
from collections.abc import Iterable, Iterator

from runs.core.text import MASK, mask, one_line
from runs.formats.loose import Loose

MAX_SETTINGS = 200
_SECRET_WORDS = r"key|token(?!s)|secret|passw|auth|credential|cookie|header"
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_ASSIGNMENT = re.compile(r"\b([A-Z_]{0,40}(?:KEY|TOKEN|SECRET|PASSWORD)=['\"]?)[^\s'\"\\]{8,}")
_KNOWN_KEY = re.compile(r"\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|hf_|AKIA|AIza)[\w-]{16,}")
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]{0,100}:([^/\s@]{1,200})@")
# Long, with letters and digits, and neither a path nor a name with hyphens.
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=]{20,}")
_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+")
# Free-form settings are masked unless they are known to be harmless.
_FREE_FORM = {"env", "kwargs", "args"}
_HARMLESS = {"version", "reasoning_effort", "thinking", "parser_name", "model_name", "effort"}


def shown_settings(settings: Loose) -> dict[str, str]:
    """By dotted name, without those that are not set."""
    shown = {one_line(".".join(names), 100): _shown(names, value) for names, value in _leaves(settings, ())}
    return dict(list(shown.items())[:MAX_SETTINGS])


def secrets_in(settings: Loose) -> set[str]:
    """Values that could turn up in logs too."""
    values, before = list[str](), ""
    for names, value in _leaves(settings, ()):
        is_named = _SECRET_NAME.search(".".join(names)) or (before.startswith("-") and _SECRET_NAME.search(before))
        looks_so = _KNOWN_KEY.match(value.text) or (
            not _FREE_FORM.isdisjoint(names) and _RANDOM.fullmatch(value.text[:500])
        )
        values += value.text.split() if is_named or looks_so else _URL_PASSWORD.findall(value.text)
        before = value.text
    found = {word for word in values if len(word) >= 8 and re.search("[a-zA-Z]", word)}
    return found | {json.dumps(word)[1:-1] for word in found}


def without_secrets(text: str, secrets: Iterable[str], guess: bool = False) -> str:
    """`guess` also masks what looks like a key or a password, or is assigned to a name such as MY_API_KEY."""
    text = mask(text, secrets)
    if not guess:
        return text
    return _URL_PASSWORD.sub(f"{MASK}@", _KNOWN_KEY.sub(MASK, _ASSIGNMENT.sub(rf"\1{MASK}", text)))


def _leaves(settings: Loose, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Loose]]:
    members = settings.items() or [(str(number), member) for number, member in enumerate(settings, start=1)]
    for name, member in members:
        yield from _leaves(member, (*names, name))
    if not members and settings.value not in (None, "", [], {}):
        yield names, settings


def _shown(names: tuple[str, ...], value: Loose) -> str:
    is_free_text = "env" in names or (bool(value.text) and not _FREE_FORM.isdisjoint(names))
    if (is_free_text and names[-1] not in _HARMLESS) or _SECRET_NAME.search(".".join(names)):
        return MASK
    return one_line(_IN_URL.sub(MASK, without_secrets(value.shown[:2000], (), guess=True)), 200)
