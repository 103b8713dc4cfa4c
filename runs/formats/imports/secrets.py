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
_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+")
# Free-form settings are masked unless they are known to be harmless.
_FREE_FORM = {"env", "kwargs"}
_HARMLESS = {"version", "reasoning_effort", "thinking", "parser_name", "model_name", "effort"}


def shown_settings(settings: Loose) -> dict[str, str]:
    """By dotted name, without those that are not set."""
    shown = {one_line(".".join(names), 100): _shown(names, value) for names, value in _leaves(settings, ())}
    return dict(list(shown.items())[:MAX_SETTINGS])


def secrets_in(settings: Loose) -> set[str]:
    """Values that could turn up in logs too."""
    values = (value.text for names, value in _leaves(settings, ()) if _SECRET_NAME.search(".".join(names)))
    found = {word for value in values for word in value.split() if len(word) >= 8 and re.search("[a-zA-Z]", word)}
    return found | {json.dumps(word)[1:-1] for word in found}


def without_secrets(text: str, secrets: Iterable[str], guess: bool = False) -> str:
    """`guess` also masks what is assigned to a variable with a name such as MY_API_KEY."""
    text = mask(text, secrets)
    return _ASSIGNMENT.sub(rf"\1{MASK}", text) if guess else text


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
    return one_line(_IN_URL.sub(MASK, value.shown[:2000]), 200)
