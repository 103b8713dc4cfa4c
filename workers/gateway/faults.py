"""Telling a provider's failures apart: which pass, which are the context's fault, and which would hit every trial."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from runs.core.usage import Tally

Kind = Literal["passing", "unreachable", "busy", "overflow", "key", "account", "missing-model", "rejected"]

_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|request_too_large|(prompt|input) (is )?too long"
    r"|maximum (context|prompt) length|exceeds? (the )?(model's )?(available |maximum )?context"
    r"|input token count.*exceeds",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance is too low", re.IGNORECASE)
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|incorrect api key", re.IGNORECASE)


class Fault(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None, usage: Tally | None = None) -> None:
        super().__init__(message)
        self.kind, self.retry_after, self.usage = kind, retry_after, usage or Tally()


class ContextOverflow(Exception):
    """The conversation no longer fits the model."""


def fault_in(status: int, headers: Mapping[str, str], text: str, data: Any) -> Fault | None:
    """`data` is the parsed body, or None. OpenRouter reports some errors with status 200."""
    error = data.get("error") if isinstance(data, dict) else None
    if status == 200:
        if not error:
            return None
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) else 500
    return Fault(
        _kind(status, text[:20_000]), f"HTTP {status}: {_message(error) or text[:1000]}", _retry_after(headers)
    )


def _kind(status: int, text: str) -> Kind:
    if status == 401 or _BAD_KEY.search(text):
        return "key"
    if status == 402 or _NO_CREDIT.search(text):
        return "account"
    if status in (429, 529):
        return "busy"
    if status == 413 or _OVERFLOW.search(text):
        return "overflow"
    if status == 403:
        return "rejected" if re.search("(?i)moderation|flagged|guardrail", text) else "account"
    if status in (404, 405) or 300 <= status < 400 or "is not a valid model" in text:
        return "missing-model"
    return "passing" if status in (408, 409) or status >= 500 else "rejected"


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error or "")
    metadata = error.get("metadata")
    # OpenRouter's own message is only "Provider returned error".
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return f"{error.get('message') or json.dumps(error)} {upstream}".strip()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Milliseconds, seconds or a date."""
    for name, unit_seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit_seconds
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds())
    return None
