"""Trying other gates on stored workspaces, and applying what they find. No model is called."""

import logging
from collections.abc import Mapping

from django.db.models import Q, QuerySet

from runs.core import batteries
from runs.core.attempts import AttemptResult, Regrading
from runs.core.errors import BadInput, Refused
from runs.core.gates import TraceGate
from runs.core.text import listing
from runs.models import Attempt, Correction, Run, Task, Trial
from runs.queries.corrections import runs_with_same_gates
from runs.queries.traces import full_trace
from runs.services import ledger
from runs.services.batteries import derived_task
from runs.services.corrections import checked_reason, derive_results, mend_battery, require_own, require_settled
from runs.services.dispatch import offer_work

Fixes = Mapping[str, batteries.Task]
logger = logging.getLogger(__name__)


def try_rescore(
    *,
    run_id: int,
    fixes: Fixes,
    author: str,
    why: str | None = None,
    sandboxed: bool = True,
    mends_battery: bool = False,
    for_reruns_too: bool = False,
) -> Correction | None:
    """Grade every trial of these tasks again, by their gates and hidden files. With `why`, apply the result too.

    None if no trial would get other gates.
    """
    why = "" if why is None else checked_reason(why)
    with ledger.writing(run_id) as run:
        require_own(run)
        require_settled(run)
        # Statistics still count a retry that has been undone.
        counted = Q(rerun__undo=None) | Q(is_retry=True)
        trials = run.trials.filter(counted, task__key__in=list(fixes)).select_related("task", "graded_task")
        if not trials:
            raise BadInput(f"Run {run_id} has none of that battery's tasks.")
        stale = [trial for trial in trials if _needs_grading(trial, fixes[trial.task.key])]
        if not for_reruns_too:
            # A whole battery names every task. Where it mends nothing, a rerun keeps the gates that were chosen for it.
            regraded = {trial.pk for trial in stale}
            stale = [trial for trial in stale if trial.origin_id in regraded or not _has_own_gates(trial)]
        if not stale:
            return None
        _require_workspaces(run, stale)
        facts = {
            "author": author,
            "why": why,
            "sandboxed": sandboxed,
            "tried_at_edit": run.edits,
            "mends_battery": mends_battery,
        }
        rescore = run.corrections.create(kind=Correction.Kind.RESCORE, state=Correction.State.TRYING, **facts)
        tasks = {old: derived_task(old, old.definition.graded_like(fixes[old.key])) for old in {t.task for t in stale}}
        Attempt.objects.bulk_create((_grading(trial, rescore, tasks[trial.task]) for trial in stale), batch_size=500)
        _conclude_if_graded(run, rescore)
    offer_work()
    return rescore


def apply_rescore(*, rescore: Correction, why: str, author: str) -> None:
    why = checked_reason(why)
    with ledger.writing(rescore.run_id) as run:
        rescore.refresh_from_db()
        if problem := obstacle(run, rescore):
            raise Refused(problem)
        rescore.author, rescore.why = author, why
        _apply(run, rescore)


def spread_rescore(*, rescore: Correction, author: str, why: str | None, sandboxed: bool = True) -> list[Correction]:
    """Give the same gates to the battery's other runs that have the ones it replaced. Without `why`, only try them.

    Runs whose workspaces were pruned are passed over.
    """
    started = (
        try_rescore(run_id=run_id, fixes=fixes, author=author, why=why, sandboxed=sandboxed)
        for run_id, fixes in runs_with_same_gates(rescore).items()
        if not _is_passed_over(run_id, fixes)
    )
    return [correction for correction in started if correction]


def rescores_to(run: Run, fixes: Fixes) -> list[Correction]:
    """The run's standing rescores that gave it these gates and no others."""
    standing = run.corrections.filter(kind=Correction.Kind.RESCORE, state=Correction.State.APPLIED, undo=None)
    wanted = {(key, fix.gates_digest()) for key, fix in fixes.items()}
    return [each for each in standing if set(each.gradings.values_list("task__key", "task__gates_digest")) <= wanted]


def obstacle(run: Run, rescore: Correction) -> str | None:
    """Why a rescore cannot be applied."""
    if rescore.state != Correction.State.TRIED:
        return (
            "Its gates are still running."
            if rescore.state == Correction.State.TRYING
            else "It has been applied already."
        )
    if run.is_open or rescore.tried_at_edit != run.edits:
        return "The run has been corrected or rerun since these gates were tried. Try them again."
    errors = rescore.gradings.filter(state=Attempt.State.DECIDED, verdict="error")
    broken = errors.exclude(trial__graded_status="error").first()
    return (
        f"The new gates could not judge {broken.trial.task.key}, so nothing was changed. {broken.reason}"
        if broken
        else None
    )


def load_regrading(attempt: Attempt) -> Regrading:
    """A gate that has not changed keeps its result, so a flaky one cannot flip under cover of another's fix."""
    assert attempt.task and attempt.replaces
    original, new = attempt.trial.attempts.get(state=Attempt.State.DECIDED), attempt.task.definition
    has_same_files = new.graded_like(attempt.replaced_task.definition).model_copy(update={"gates": new.gates}) == new
    kept = [result.outcome for result in attempt.replaces.gate_results.exclude(status="error")]
    trace = full_trace(original) if any(isinstance(gate, TraceGate) for gate in new.gates) else None
    return Regrading(original.start_tree, original.final_tree, tuple(kept if has_same_files else ()), trace)


def conclude_grading(run: Run, attempt: Attempt, result: AttemptResult) -> None:
    """Call inside `ledger.writing`, once the attempt's own row has been saved."""
    rescore, trial = attempt.rescore, attempt.trial
    assert rescore is not None
    if attempt.state != Attempt.State.DECIDED:
        Attempt.objects.create(trial=trial, number=0, rescore=rescore, task=attempt.task, replaces=attempt.replaces)
        return
    original = trial.attempts.get(state=Attempt.State.DECIDED)
    if result.status == "fail" and original.verdict == "error" and not original.gate_results.filter(status="error"):
        # The provider was in doubt, and better gates do not remove that.
        attempt.verdict, attempt.reason = original.verdict, original.reason
        attempt.save(update_fields=["verdict", "reason"])
    _conclude_if_graded(run, rescore)


def _conclude_if_graded(run: Run, rescore: Correction) -> None:
    if not rescore.gradings.filter(state__in=Attempt.OPEN).exists():
        rescore.state = Correction.State.TRIED
        if rescore.why and not obstacle(run, rescore):
            _apply(run, rescore)
        rescore.save()


def _require_workspaces(run: Run, trials: list[Trial]) -> None:
    """Mending only the trials that still have one would leave a task with two meanings."""
    pruned = set(_pruned(run.pk).values_list("trial", flat=True))
    if tasks := sorted({trial.task.key for trial in trials if trial.pk in pruned and trial.gates_passed is not None}):
        raise Refused(
            f"In run {run.pk}, workspaces of {listing(tasks)} were pruned, so they cannot be graded again. "
            "Rerun those tasks with the mended battery, or override their results."
        )


def _is_passed_over(run_id: int, fixes: Fixes) -> bool:
    if is_pruned := _pruned(run_id).filter(trial__task__key__in=list(fixes)).exists():
        logger.warning("Run %s keeps its old gates, since its workspaces were pruned.", run_id)
    return is_pruned


def _pruned(run_id: int) -> QuerySet[Attempt]:
    return Attempt.objects.filter(trial__run=run_id, state=Attempt.State.DECIDED).exclude(pruned_at=None)


def _needs_grading(trial: Trial, fix: batteries.Task) -> bool:
    current = trial.graded_task.definition
    # A gate that could not run may be able to now.
    return current.graded_like(fix) != current or (trial.graded_status == "error" and trial.gates_passed is not None)


def _has_own_gates(trial: Trial) -> bool:
    return trial.graded_status != "error" and not set(trial.changes).isdisjoint(batteries.GRADING)


def _grading(trial: Trial, rescore: Correction, task: Task) -> Attempt:
    attempt = Attempt(trial=trial, number=0, rescore=rescore, task=task, replaces_id=trial.graded_by_id)
    if trial.gates_passed is None:
        # Its gates never ran, so it has no finished work to grade. It still takes the new ones, for when it is rerun.
        attempt.state, attempt.verdict, attempt.reason = Attempt.State.DECIDED, trial.graded_status, trial.reason
    return attempt


def _apply(run: Run, rescore: Correction) -> None:
    rescore.state = Correction.State.APPLIED
    rescore.save()
    mend_battery(rescore)
    derive_results(run, run.trials.filter(all_attempts__rescore=rescore).distinct())
