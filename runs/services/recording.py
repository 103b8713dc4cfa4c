"""Appending events, and keeping the sessions and totals that follow from them."""

from collections.abc import Sequence

from runs.core import events
from runs.core.attempts import Claim
from runs.core.usage import TALLY_FIELDS, Tally
from runs.models import Attempt, Event, ModelCall, Run, Session
from runs.services import ledger


def record_events(*, claim: Claim, batch: Sequence[events.Event]) -> None:
    """Raises ClaimLost. Sending a batch twice records it once."""
    with ledger.writing(claim.run_id) as run:
        append(run, ledger.owned_attempt(claim), batch)


def append(run: Run, attempt: Attempt, batch: Sequence[events.Event]) -> None:
    batch = [event for event in batch if event.number > attempt.event_count]
    if not batch:
        return
    sessions = {session.key: session for session in attempt.sessions.all()} if attempt.event_count else {}
    rows, calls = [], []
    for event in batch:
        session, body = _apply(event, attempt, sessions), event.body
        data = body.model_dump(mode="json")
        rows.append(
            Event(attempt=attempt, number=event.number, session=session, at=event.at, kind=body.kind, data=data)
        )
        if isinstance(body, events.ModelCall) and body.usage != Tally():
            calls.append(_call(event, body, session))
    Event.objects.bulk_create(rows)
    ModelCall.objects.bulk_create(calls)
    for key in {event.session for event in batch}:
        sessions[key].save(update_fields=["outcome", "ended_at", "tool_calls", *TALLY_FIELDS])
    attempt.event_count = batch[-1].number
    attempt.save(update_fields=["event_count"])
    if calls:
        used, trial = sum((call.usage for call in calls), Tally()), attempt.trial
        run.usage += used
        trial.usage += used
        trial.change = run.change
        trial.save(update_fields=["change", *TALLY_FIELDS])


def _apply(event: events.Event, attempt: Attempt, sessions: dict[str, Session]) -> Session:
    body = event.body
    if isinstance(body, events.SessionStarted):
        parent = sessions[body.parent] if body.parent else None
        sessions[event.session] = Session.objects.create(
            attempt=attempt,
            key=event.session,
            name=body.name,
            parent=parent,
            model_name=body.model,
            started_at=event.at,
        )
    session = sessions[event.session]
    if isinstance(body, events.SessionEnded):
        session.outcome, session.ended_at = body.outcome, event.at
    if isinstance(body, events.ModelCall):
        session.usage += body.usage
    if isinstance(body, events.Reply):
        session.tool_calls += len(body.tool_calls)
    return session


def _call(event: events.Event, body: events.ModelCall, session: Session) -> ModelCall:
    call = ModelCall(
        session=session,
        event_number=event.number,
        at=event.at,
        model_name=body.model,
        purpose=body.purpose,
        seconds=body.seconds,
        queue_seconds=body.queue_seconds,
    )
    call.usage = body.usage
    return call
