"""A conversation, in a form that does not depend on the provider."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from runs.core.events import ToolCall
from runs.core.text import mask

Json = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]

    def as_function(self) -> Json:
        return {"type": "function", "function": vars(self)}


@dataclass(frozen=True)
class User:
    text: str


@dataclass(frozen=True)
class Assistant:
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    # What the provider wants back unchanged with this message, such as signed reasoning.
    carried: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ToolOutput:
    call: ToolCall
    text: str
    is_error: bool = False


Message = User | Assistant | ToolOutput


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    # Further fields of a Chat Completions request, such as `stop`. The other APIs take none.
    options: Json = field(default_factory=dict)

    def masked(self, secrets: Sequence[str]) -> "Request":
        messages = [replace(each, text=mask(each.text, secrets)) for each in self.messages]
        return replace(self, system=mask(self.system, secrets), messages=messages)


@dataclass(frozen=True)
class Tokens:
    """`input` includes cache reads and writes, and `output` includes reasoning."""

    input: int
    output: int
    cached: int | None = None
    cache_write: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Answer:
    message: Assistant
    reasoning: str = ""
    cut_short: bool = False
    tokens: Tokens | None = None
    cost_usd: float | None = None
    # A failure reported inside a successful response, which may still have been charged for.
    failure: str = ""


@dataclass(frozen=True)
class HttpCall:
    path: str
    headers: dict[str, str]
    body: Json


class Wire(BaseModel):
    """Base for the parts of a response that we read. Providers add fields freely."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


def arguments_object(call: ToolCall) -> Json:
    """Servers refuse a history whose arguments are not an object, so broken ones go back as an empty one."""
    try:
        value = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def system_messages(request: Request) -> list[Json]:
    return [{"role": "system", "content": request.system}] if request.system else []


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}
