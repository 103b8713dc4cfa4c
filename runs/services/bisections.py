"""Bisecting an agent's history for the revision that broke a task."""

from django.db import transaction

from runs.core.bisection import Conclusion, Probe, next_step
from runs.core.errors import BadInput, Refused
from runs.formats.battery import BatterySource
from runs.models import BatteryVersion, Bisection, Revision, Run, Trial
from runs.queries.agents import is_faulty, tree_of, with_memories_of
from runs.services import ledger
from runs.services.agents import scan_agent
from runs.services.batteries import store_battery
from runs.services.dispatch import offer_work
from runs.services.harnesses import check_tasks
from runs.services.launch import Launch, Setup, chosen_tasks, create_run, setup_for
from runs.services.revisions import draft


def start_bisection(
    *, battery: BatterySource | BatteryVersion, launch: Launch, good: Revision | None = None, memories_too: bool = False
) -> Bisection:
    """`launch` names the agent and one task. The search starts where the task last passed every time, or at `good`."""
    (spec,), head = chosen_tasks(battery.definitions, launch), scan_agent(name=launch.agent)
    setup_for(head, launch)
    version = store_battery(source=battery)
    history = head.agent.revisions.select_related("snapshot", "before").order_by("id")
    for start in (good.pk,) if good else (_last_passed(head, version, spec.id), 0):
        first, *later = (r for r in history.filter(pk__gte=start) if not is_faulty(r))
        changed = [
            r for r in later if memories_too or (r.before and r.before.harness_digest != r.snapshot.harness_digest)
        ]
        if changed:
            break
    else:
        raise Refused(
            f"Nothing{' but memory' * bool(later)} has changed in {head.agent.name} since revision {first.pk}."
        )
    facts = {name: getattr(launch, name) for name in ("started_by", "model", "parallel", "sandboxed", "profile")}
    bisection = head.agent.bisections.create(
        version=version,
        task=version.tasks.get(key=spec.id),
        suspects=[revision.pk for revision in (first, *changed)],
        memories=None if memories_too else head.snapshot,
        launch=facts,
    )
    advance_bisections()
    return bisection


def advance_bisections() -> None:
    """Start the next probes, or conclude. Safe to call at any time."""
    for bisection_id in Bisection.objects.filter(is_running=True).values_list("id", flat=True):
        with transaction.atomic():
            bisection = Bisection.objects.select_for_update().get(pk=bisection_id)
            runs = [probe.run for probe in bisection.probes.select_related("run")]
            if not bisection.is_running or any(run.is_open for run in runs):
                continue
            step = _trouble(runs) or next_step(len(bisection.suspects), [run.fair_score for run in runs])
            if conclusion := _probe(bisection, step, runs) if isinstance(step, Probe) else step:
                place = conclusion.first_bad
                bisection.first_bad_id = None if place is None else bisection.suspects[place]
                bisection.is_running, bisection.reason = False, conclusion.reason
                bisection.save()
        offer_work()


def _last_passed(head: Revision, version: BatteryVersion, key: str) -> int:
    trials = Trial.objects.filter(
        run__version__battery=version.battery_id, task__key=key, revision__in=head.agent.revisions
    )
    failed = trials.filter(graded_status="fail").values("revision")
    passed = trials.filter(graded_status="pass", revision__lt=head.pk).exclude(revision__in=failed)
    return passed.order_by("-revision_id").values_list("revision", flat=True).first() or 0


def _trouble(runs: list[Run]) -> Conclusion | None:
    for run in runs:
        if run.stop_reason or not run.fair_scored:
            return Conclusion(
                None, f"Run {run.pk} gave no answer. {run.stop_reason or run.trials.earliest('id').reason}"
            )
    return None


def _probe(bisection: Bisection, step: Probe, earlier: list[Run]) -> Conclusion | None:
    """A conclusion if the probes cannot be launched."""
    launch = Launch(trials=step.trials, **bisection.launch)
    suspects = [Revision.objects.get(pk=bisection.suspects[place]) for place in step.places]
    try:
        setups = [_setup(bisection, suspect, launch, earlier) for suspect in suspects]
    except BadInput as error:
        return Conclusion(None, str(error))
    for suspect, setup in zip(suspects, setups, strict=True):
        run = create_run(bisection.version, [bisection.task], setup, launch)
        bisection.probes.create(revision=suspect, run=run)
        ledger.release(run)
    return None


def _setup(bisection: Bisection, suspect: Revision, launch: Launch, earlier: list[Run]) -> Setup:
    check_tasks(suspect, [bisection.task.definition])
    tree = tree_of(suspect.snapshot_id)
    held = with_memories_of(tree, tree_of(bisection.memories_id)) if bisection.memories_id else tree
    why = f"Revision {suspect.pk}, with later memories"
    revision = suspect if held == tree else draft(bisection.agent, held, launch.started_by, why)
    # Any process may launch the next probe, and it may have other variables than the one that launched the first.
    urls = {model.endpoint: model.url for run in earlier for model in (run.model_choice, *run.tier_choices.values())}
    return setup_for(revision, launch, urls)
