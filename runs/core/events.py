"""A session's append-only record. Every harness yields these, so pages and rules are written once."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from runs.core.limits import LimitName
from runs.core.usage import Tally
from runs.core.values import Frozen, Text

Outcome = Literal["running", "finished", "failed", "cancelled", "timed-out", "abandoned"]
Purpose = Literal["work", "subagents", "compaction", "refine"]


class SessionStarted(Frozen):
    kind: Literal["session-started"] = "session-started"
    name: Text
    parent: str | None = None
    model: Text = ""


class SessionEnded(Frozen):
    kind: Literal["session-ended"] = "session-ended"
    outcome: Outcome
    reason: Text = ""


class Prompt(Frozen):
    """Text that entered the model's context, other than a tool's result."""

    kind: Literal["prompt"] = "prompt"
    source: Literal["system", "task", "harness"]
    text: Text


class ToolCall(Frozen):
    id: Text
    name: Text
    # As the model wrote them, which may not be valid JSON.
    arguments: Text


class ModelCall(Frozen):
    """What every request to a model records, whether or not it was answered."""

    model: Text
    purpose: Purpose = "work"
    usage: Tally = Tally()
    seconds: float = 0
    queue_seconds: float = 0


class Reply(ModelCall):
    kind: Literal["reply"] = "reply"
    text: Text = ""
    reasoning: Text = ""
    tool_calls: tuple[ToolCall, ...] = ()
    cut_short: bool = False


class CallFailed(ModelCall):
    kind: Literal["call-failed"] = "call-failed"
    message: Text
    retry_seconds: float | None = None


class ToolResult(Frozen):
    kind: Literal["tool-result"] = "tool-result"
    call_id: Text
    status: Literal["ok", "error", "interrupted", "died"]
    # What the model saw.
    text: Text
    seconds: float = 0
    output_bytes: int = 0
    # The stored start of an output that was too large for the model.
    output_digest: str | None = None


class LimitReached(Frozen):
    kind: Literal["limit-reached"] = "limit-reached"
    limit: LimitName
    message: Text


class Notice(Frozen):
    """Something for the reader that the model did not see."""

    kind: Literal["notice"] = "notice"
    text: Text


Body = SessionStarted | SessionEnded | Prompt | Reply | CallFailed | ToolResult | LimitReached | Notice


class Event(Frozen):
    """`number` counts from 1 across all sessions of an attempt. `session` is a key unique within the attempt."""

    number: int
    session: str
    at: datetime
    body: Annotated[Body, Field(discriminator="kind")]


Emit = Callable[[str, Body], None]


@cache
def _adapter() -> TypeAdapter[Body]:
    return TypeAdapter(Annotated[Body, Field(discriminator="kind")])


def read_body(data: Any) -> Body:
    return _adapter().validate_python(data)
