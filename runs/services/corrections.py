"""Overriding a result, undoing a correction, and deriving trials' results from the corrections that stand."""

from collections.abc import Iterable

from django.db.models import Q

from runs.core.errors import BadInput, Refused
from runs.core.scores import SCORED
from runs.core.text import storable
from runs.models import Attempt, Correction, Run, Trial, Undo
from runs.queries.corrections import gradings_of
from runs.services import ledger
from runs.services.batteries import mend_stored_battery
from runs.services.findings import derive_findings

MAX_REASON_CHARACTERS = 2000


def override_trial(*, trial: Trial, status: str, why: str, author: str) -> Correction:
    why = checked_reason(why)
    if status not in SCORED:
        raise BadInput("An override makes a trial pass or fail.")
    with ledger.writing(trial.run_id) as run:
        trial.refresh_from_db()
        require_settled(run)
        if trial.status == status:
            raise Refused(f"Trial {trial.pk} is already a {status}, so nothing was changed.")
        facts = {"trial": trial, "status_before": trial.status, "status": status}
        correction = run.corrections.create(kind=Correction.Kind.OVERRIDE, author=author, why=why, **facts)
        derive_results(run, [trial])
    return correction


def undo_correction(*, correction: Correction, author: str, why: str = "") -> None:
    """Later corrections stay. The undone one stays on record, with who undid it."""
    why = checked_reason(why, required=False)
    with ledger.writing(correction.run_id) as run:
        correction.refresh_from_db()
        require_settled(run)
        if correction.state != Correction.State.APPLIED or Undo.objects.filter(correction=correction).exists():
            raise Refused(f"That {correction.kind} is not in force, so there is nothing to undo.")
        Undo.objects.create(correction=correction, author=author, why=why)
        mend_battery(correction, undoing=True)
        touched = Q(rerun=correction) | Q(overrides=correction) | Q(all_attempts__rescore=correction)
        derive_results(run, run.trials.filter(touched).distinct())


def mend_battery(rescore: Correction, undoing: bool = False) -> None:
    """Only what is stored changes. The battery's folder is the person's."""
    battery = rescore.run.version.battery
    if battery and rescore.mends_battery:
        for old, new in {(g.replaced_task, g.task) for g in gradings_of([rescore]) if g.task}:
            mend_stored_battery(battery=battery, old=new if undoing else old, new=old if undoing else new)


def checked_reason(why: str, required: bool = True) -> str:
    if required and not why.strip():
        raise BadInput("Say why. The reason stays beside the score.")
    if len(why) > MAX_REASON_CHARACTERS:
        raise BadInput(f"A reason may have {MAX_REASON_CHARACTERS:,} characters. Put the rest in a comment.")
    return storable(why.strip())


def require_settled(run: Run) -> None:
    if run.is_session:
        raise Refused("A session outside any battery has no gates and no score.")
    if run.is_open:
        raise Refused(f"Run {run.pk} is still going. Wait for it to end, or cancel it.")


def derive_results(run: Run, trials: Iterable[Trial]) -> None:
    """Call inside `ledger.writing`, after a correction that touches these trials has been applied or undone."""
    origins = set()
    for trial in trials:
        _derive(run, trial)
        origins.add(trial.origin_id or trial.pk)
    ledger.choose_among_reruns(run, origins)
    ledger.recount(run)
    standing = run.corrections.filter(state=Correction.State.APPLIED, undo=None)
    run.correction_kinds = sorted(set(standing.values_list("kind", flat=True)))
    run.edits += 1


def _derive(run: Run, trial: Trial) -> None:
    in_force = Q(rescore=None) | Q(rescore__state=Correction.State.APPLIED, rescore__undo=None)
    # A rescore can be applied only if nothing has been since it was tried, so the latest attempt is the latest applied.
    gradings = list(trial.all_attempts.filter(in_force, state=Attempt.State.DECIDED).order_by("id"))
    override = trial.overrides.filter(undo=None).last()
    gates = {}
    if gradings:
        latest = trial.graded_by = gradings[-1]
        trial.graded_status, trial.reason, trial.graded_task = latest.verdict, latest.reason, latest.task or trial.task
        gates = {name: status == "pass" for name, status in latest.gate_results.values_list("name", "status")}
        trial.gates_passed, trial.gate_count = sum(gates.values()) if gates else None, len(gates) or trial.gate_count
    trial.status = override.status if override else trial.graded_status
    marks = [trial.rerun_id, gradings[-1].rescore_id if gradings else None, override and override.pk]
    trial.marks = [mark for mark in marks if mark]
    trial.save()
    if gradings:
        gradings[0].trial = trial
        derive_findings(gradings[0], gates)
