"""A run in each of the formats that it can be exported in."""

from collections.abc import Iterator

from runs.core.errors import BadInput
from runs.core.imports import ImportedGate, TrialDetails
from runs.core.traces import Trace
from runs.formats.atif.writing import ExportedTrial, as_atif
from runs.formats.exports import FORMATS
from runs.models import GateResult, Run, Trial
from runs.queries.reports import run_report, run_summary, trial_reports
from runs.queries.traces import full_trace

SUFFIXES = {name: each.suffix for name, each in FORMATS.items()} | {"atif": "atif.json"}


def exported(run: Run, format: str, trial: Trial | None = None) -> Iterator[str]:
    """In pieces, since transcripts can be large."""
    if trial and (format != "atif" or trial.run_id != run.pk):
        raise BadInput(f"--trial takes one of run {run.pk}'s trials, and goes with --format atif.")
    if format != "atif":
        return iter([FORMATS[format].write(run_report(run))])
    chosen = run.trials.filter(pk=trial.pk) if trial else run.trials.filter(is_current=True)
    ids = list(chosen.order_by("number", "task__position", "id").values_list("id", flat=True))
    return as_atif(run_summary(run), run.usage, map(_exported_trial, ids), is_single=len(ids) == 1)


def _exported_trial(trial_id: int) -> ExportedTrial:
    [(trial, report)] = trial_reports(Trial.objects.filter(pk=trial_id))
    attempt, results = trial.attempts.last(), GateResult.objects.filter(attempt=trial.graded_by_id)
    gates = [ImportedGate(**row) for row in results.values("name", "status", "reason", "output", "seconds")]
    checksum = trial.graded_task.spec.get("checksum") or trial.graded_task.gates_digest
    trace, details = (
        full_trace(attempt) if attempt else Trace(),
        trial.source.details if report.imported else TrialDetails(),
    )
    return ExportedTrial(report, trace, trial.usage, gates, checksum, trial.reward, details)
