"""A run as the JSON that commands print."""

from collections import defaultdict
from typing import Any

from django.db.models import F

from runs.models import Attempt, GateResult, Run, Session, Trial
from runs.models.metered import Metered

Json = dict[str, Any]


def run_summary(run: Run) -> Json:
    return {
        "id": run.pk,
        "path": run.get_absolute_url(),
        "status": run.status,
        "stop_reason": run.stop_reason or None,
        "battery": None if run.is_session else run.title,
        "battery_version": run.version.digest,
        "agent": run.revision.agent.name,
        "snapshot": run.revision.snapshot_id,
        "model": run.model_name,
        "endpoint": run.model["url"],
        "settings": run.model["settings"],
        "scripted_model": run.is_scripted,
        "sandboxed": run.sandboxed,
        "passed": run.passed,
        "failed": run.failed,
        "errors": run.errors,
        "unscored": run.unscored,
        "raw_passed": run.passed,
        **_usage(run),
    }


def run_report(run: Run) -> Json:
    """A run that is going on may change between queries, so they are repeated until they agree."""
    for _ in range(5):
        run = Run.objects.select_related("version__battery", "revision__agent").get(pk=run.pk)
        report = run_summary(run) | {"trials": _trials(run)}
        if Run.objects.filter(pk=run.pk, change=run.change).exists():
            break
    return report


def _trials(run: Run) -> list[Json]:
    gates: defaultdict[int, list[Json]] = defaultdict(list)
    results = GateResult.objects.filter(attempt__trial__run=run, attempt__state=Attempt.State.DECIDED)
    for gate in results.values("name", "status", "reason", "seconds", trial=F("attempt__trial_id")):
        passed = None if gate["status"] == "error" else gate["status"] == "pass"
        gates[gate["trial"]].append(
            {"name": gate["name"], "passed": passed, "reason": gate["reason"], "seconds": round(gate["seconds"], 3)}
        )
    sessions: defaultdict[int, list[Json]] = defaultdict(list)
    found = Session.objects.filter(attempt__trial__run=run).select_related("attempt")
    for session in found.order_by("-attempt__number", "id"):
        sessions[session.attempt.trial_id].append(_session(session))
    trials = run.trials.select_related("task").defer("task__spec").prefetch_related("findings").order_by("id")
    return [_trial(trial) | {"gates": gates[trial.pk], "sessions": sessions[trial.pk]} for trial in trials]


def _trial(trial: Trial) -> Json:
    return {
        "id": trial.pk,
        "path": trial.get_absolute_url(),
        "task": trial.task.key,
        "track": trial.task.track or None,
        "status": trial.status,
        "reason": trial.reason or None,
        "limit": trial.limit_reached or None,
        "attempts": trial.attempt_count,
        "seconds": None if trial.agent_seconds is None else round(trial.agent_seconds, 3),
        "findings": [finding.name for finding in trial.findings.all()],
        "steered": trial.was_steered,
        **_usage(trial),
    }


def _session(session: Session) -> Json:
    return {
        "id": session.pk,
        "name": session.name,
        "parent": session.parent_id,
        "attempt": session.attempt.number,
        "outcome": session.outcome,
        "replied": session.has_replied,
        "tool_calls": session.tool_calls,
        "model_seconds": round(session.model_seconds, 3),
        "queue_seconds": round(session.queue_seconds, 3),
        **_usage(session),
    }


def _usage(row: Metered) -> Json:
    return {"usage": row.usage.as_json(), "usage_is_lower_bound": bool(row.cut_calls)}
