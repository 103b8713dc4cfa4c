"""Runs and trials as they are read from another program's files."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from runs.core import events as ev
from runs.core.limits import LimitName
from runs.core.text import one_line
from runs.core.usage import Tally, total
from runs.core.values import Frozen, Text

Format = Literal["harbor", "prime", "pi", "atif", "claude-code", "ouro"]
FORMAT_NAMES: dict[str, str] = {
    "harbor": "Harbor",
    "prime": "Prime Agent",
    "pi": "pi",
    "atif": "ATIF",
    "claude-code": "Claude Code",
    "ouro": "ouro-agents",
}
MAX_TREE_DEPTH = 64
# Ends the name of an agent that only stands for the harness of imported runs.
IMPORTED_SUFFIX = " (imported)"


class Skipped(Frozen):
    # Relative to what was imported.
    path: Text
    why: Text


class RunFacts(Frozen):
    # The same each time that this run is imported, wherever its files have been moved.
    key: Text
    format: Format
    # None for a session outside any battery.
    battery: Text | None = None
    agent: Text
    harness: Text
    model: Text = ""
    settings: dict[Text, Text] = {}
    comment: Text = ""
    # Set while its program has trials still to run.
    unfinished: Text = ""
    skipped: tuple[Skipped, ...] = ()
    # The keys of runs that are parts of this one, and that may have been imported alone.
    parts: tuple[Text, ...] = ()
    # The keys of all the trials that its folder holds now, if all of it was read.
    trial_keys: tuple[Text, ...] | None = None
    # Its folder holds as many as were planned.
    has_all_trials: bool = False


class ImportedGate(Frozen):
    name: Text
    status: Literal["pass", "fail", "error", "skipped"]
    reason: Text = ""
    output: Text = ""
    seconds: float = 0


class Raised(Frozen):
    type: Annotated[Text, Field(max_length=100)]
    message: Text = ""


class TrialDetails(Frozen):
    """What an imported trial has and ours do not."""

    name: Text = ""
    rewards: dict[Text, float] = {}
    exception: Raised | None = None
    # Seconds, by phase.
    timings: dict[str, float] = {}
    # The harness's own total, and the sum of the calls in its logs.
    reported: Tally | None = None
    recounted: Tally | None = None
    logs: dict[Text, Text] = {}
    skipped: tuple[Skipped, ...] = ()

    @property
    def has_gap(self) -> bool:
        if not (self.reported and self.recounted):
            return False
        pairs = [(getattr(self.reported, name), getattr(self.recounted, name)) for name in ("input", "output")]
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)


class TrialFacts(Frozen):
    run: Text
    key: Text
    task: Text
    track: Text = ""
    # Equal for trials that were graded alike.
    checksum: Text = ""
    status: Literal["pass", "fail", "error", "unscored"] = "unscored"
    reason: Text = ""
    reward: float | None = None
    limit: LimitName | None = None
    gates: tuple[ImportedGate, ...] = ()
    usage: Tally
    started_at: datetime
    finished_at: datetime
    agent_seconds: float | None = None
    details: TrialDetails = TrialDetails()
    events: tuple[ev.Event, ...]

    @property
    def is_going(self) -> bool:
        ends = {e.session: e.body for e in self.events if e.body.kind.startswith("session-")}
        return not all(isinstance(body, ev.SessionEnded) for body in ends.values())


def in_order(happened: Iterable[ev.Timed]) -> tuple[ev.Event, ...]:
    """Sorts by time, as far as each session's own order allows. Events that name an unknown session are dropped."""
    began: dict[str, datetime] = {}
    latest: dict[str, datetime] = {}
    placed = []
    for at, session, body in happened:
        is_start, others = isinstance(body, ev.SessionStarted), _sessions_named(body)
        if is_start == (session in began) or not began.keys() >= set(others):
            continue
        at = latest[session] = max(at, latest.get(session, at), *(began[other] for other in others))
        began.setdefault(session, at)
        placed.append(ev.Timed(at, session, body))
    placed.sort(key=lambda timed: timed.at)
    return tuple(ev.Event(number=n, session=key, at=at, body=body) for n, (at, key, body) in enumerate(placed, 1))


def _sessions_named(body: ev.Body) -> list[str]:
    named = [getattr(body, "parent", None), getattr(body, "to", None), *getattr(body, "children", ())]
    return [key for key in named if key is not None]


def recount(events: Iterable[ev.Event]) -> Tally:
    return total(event.body.usage for event in events if isinstance(event.body, ev.ModelCall))


def best_usage(reported: Tally | None, recounted: Tally, prefer_recount: bool = False) -> Tally:
    """Tokens come from one of the two, and the cost from the other if the first has none."""
    if reported is None or not reported.calls:
        return recounted
    if not recounted.calls:
        return reported
    pairs = zip(reported.as_json().values(), recounted.as_json().values(), strict=True)
    if all(theirs in (None, ours) for theirs, ours in pairs):
        return recounted
    first, second = (recounted, reported) if prefer_recount or reported.tokens is None else (reported, recounted)
    if first.cost_usd is None and second.cost_usd is not None:
        first = replace(first, cost_nano_usd=second.cost_nano_usd, calls_without_cost=0)
    return first if first.calls == recounted.calls else as_calls(first, recounted.calls)


def as_calls(total: Tally, calls: int) -> Tally:
    """A total that was read as one call, known to stand for this many."""
    unknown = {name: calls for name, value in asdict(total).items() if name.startswith("calls_without") and value}
    return replace(total, calls=calls, **unknown) if total.calls and calls else total


def lone_session(
    key: str, events: tuple[ev.Event, ...], details: TrialDetails, usage: Tally | None = None
) -> TrialFacts:
    """A session that no verifier judged is an unscored trial, named after its first prompt."""
    prompts = (e.body.text for e in events if isinstance(e.body, ev.Prompt) and e.body.source == "task")
    end = next((e.body for e in reversed(events) if e.session == events[0].session), None)
    return TrialFacts(
        run=key,
        key=key,
        task=one_line(next(prompts, ""), 60) or "session",
        reason=one_line(end.reason) if isinstance(end, ev.SessionEnded) and end.outcome != "finished" else "",
        usage=usage or recount(events),
        started_at=events[0].at,
        finished_at=events[-1].at,
        agent_seconds=_seconds_at_work(events),
        details=details,
        events=events,
    )


def _seconds_at_work(events: tuple[ev.Event, ...]) -> float:
    """Without the waits for a person."""
    pairs = pairwise(events)
    return sum((b.at - a.at).total_seconds() for a, b in pairs if getattr(a.body, "cause", "") != "person")


def first_model(events: Iterable[ev.Event]) -> str:
    calls = (event.body for event in events if isinstance(event.body, ev.ModelCall))
    return next((call.model for call in calls if call.usage.output_tokens), "")
