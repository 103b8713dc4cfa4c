"""A battery over time: its leaderboard, its trend, and its runs task by task."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from django.db.models import Count, F, Max, Min, Q, QuerySet, Sum, TextField
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast

from runs.core.batteries import gates_key
from runs.core.comparison import score_of
from runs.core.scores import SCORED
from runs.core.statistics import Score, interval
from runs.core.usage import TALLY_FIELDS, Tally
from runs.core.values import Frozen
from runs.models import Battery, Run, Trial
from runs.queries.comparison import fair_results_of

RUNS_IN_TREND = 100


class Standing(Frozen):
    """One set-up's runs together, without overrides or reruns of failures."""

    agent: str
    snapshot: str
    model: str
    settings: str
    runs: int
    latest_run: int
    score: Score
    unscored: int
    pass_rate: float
    interval: tuple[float, float]
    cost_usd_per_trial: float | None
    tokens_per_trial: float | None

    @classmethod
    def of(cls, group: Mapping[str, Any], used: Tally) -> Self:
        score, chosen = Score(group["passes"], group["scored"]), json.loads(group["settings"] or "{}")
        return cls(
            **{name: group[name] for name in ("agent", "snapshot", "runs", "latest_run")},
            model=group["named"],
            settings=", ".join(f"{key.replace('_', ' ')} {each}" for key, each in chosen.items() if each is not None),
            score=score,
            unscored=group["tried"] - score.trials,
            pass_rate=float(score.rate),
            interval=interval(score) or (0, 1),
            cost_usd_per_trial=None if used.cost_usd is None else used.cost_usd / score.trials,
            tokens_per_trial=None if used.tokens is None else used.tokens / score.trials,
        )


class Leaderboard(Frozen):
    standings: list[Standing]
    # Finished runs that had other tasks or gates, and so cannot be ranked beside these.
    left_out: int


class TrendPoint(Frozen):
    run: int
    at: datetime
    agent: str
    model: str
    score: Score
    interval: tuple[float, float] | None
    harness: str
    harness_digest: str
    # The agent's previous run had another harness.
    harness_changed: bool
    # It had the tasks and gates that the leaderboard goes by.
    ranked: bool


class Cell(Frozen):
    run: int
    trial: int
    score: Score
    unscored: int


class GridRow(Frozen):
    task: str
    # One for each run, or null where the run did not have the task.
    cells: list[Cell | None]
    flaky: bool


def leaderboard(battery: Battery) -> Leaderboard:
    runs = _finished_runs(battery)
    ranked = runs.filter(gates_key=_ranked_gates(battery))
    sums = {"passes": Sum("fair_passed"), "scored": Sum("fair_scored"), "tried": Sum("trial_count")}
    groups = list(ranked.values(**_setup("")).annotate(runs=Count("id"), latest_run=Max("id"), **sums))
    used = _scored_usage(ranked)
    standings = [Standing.of(group, used[tuple(group[name] for name in _setup(""))]) for group in groups]
    standings.sort(key=lambda each: (each.pass_rate, each.interval[0], each.latest_run), reverse=True)
    return Leaderboard(standings=standings, left_out=runs.count() - sum(each.runs for each in standings))


def trend(battery: Battery) -> list[TrendPoint]:
    """The latest runs, oldest first."""
    gates, latest, points = _ranked_gates(battery), dict[str, tuple[str, str]](), []
    columns = ("id", "created_at", "fair_passed", "fair_scored", "gates_key")
    for run in reversed(_finished_runs(battery).values(*columns, **_setup("")).order_by("-id")[:RUNS_IN_TREND]):
        harness, score = (run["program"], run["snapshot"]), Score(run["fair_passed"], run["fair_scored"])
        points.append(
            TrendPoint(
                run=run["id"],
                at=run["created_at"],
                agent=run["agent"],
                model=run["named"],
                score=score,
                interval=interval(score),
                harness=harness[0],
                harness_digest=harness[1],
                harness_changed=latest.get(run["agent"], harness) != harness,
                ranked=run["gates_key"] == gates,
            )
        )
        latest[run["agent"]] = harness
    return points


def agents_and_models(battery: Battery) -> list[tuple[str, str]]:
    """In the order of their first runs."""
    pairs = _finished_runs(battery).values_list("revision__agent__name", "model_name").annotate(first=Min("id"))
    return [(agent, model) for agent, model, _ in pairs.order_by("first")]


def _finished_runs(battery: Battery) -> QuerySet[Any]:
    """A paired comparison's runs have only the tasks that moved, so they are left out."""
    runs = Run.objects.filter(version__battery=battery, status=Run.Status.FINISHED)
    return runs.filter(pairing=None, probe=None, fair_scored__gt=0)


def _ranked_gates(battery: Battery) -> str:
    """The battery's current tasks and gates if a run had them all, or else those of the latest with the most tasks."""
    current = gates_key(battery.current.tasks.values_list("key", "gates_digest")) if battery.current else ""
    keys = _finished_runs(battery).values_list("gates_key", flat=True)
    if keys.filter(gates_key=current).exists():
        return current
    return keys.order_by(-F("trial_count") / F("trials_per_task"), "-id").first() or current


def _setup(run: str) -> dict[str, Combinable]:
    """What runs share if they are pooled. Memories and lessons are not part of a harness."""
    return {
        "agent": F(f"{run}revision__agent__name"),
        "program": F(f"{run}harness"),
        "snapshot": F(f"{run}revision__snapshot__harness_digest"),
        "named": F(f"{run}model_name"),
        "settings": Cast(KeyTextTransform("settings", f"{run}model"), TextField()),
        "terms": F(f"{run}terms_key"),
    }


def _scored_usage(runs: QuerySet[Run]) -> Mapping[tuple[str, ...], Tally]:
    """By set-up, without errors, which would make a model look cheap. A run with none has its total at hand."""
    is_whole = Q(fair_scored=F("trial_count"), rerun_count=0)
    trials = Trial.objects.filter(run__in=runs.exclude(is_whole), is_fair=True, graded_status__in=SCORED)
    used: defaultdict[tuple[str, ...], Tally] = defaultdict(Tally)
    parts: list[tuple[QuerySet[Any], str]] = [(runs.filter(is_whole), ""), (trials, "run__")]
    for rows, path in parts:
        setup = _setup(path)
        for row in rows.values(**setup).annotate(**{f"sum_{name}": Sum(name) for name in TALLY_FIELDS}):
            used[tuple(row[name] for name in setup)] += Tally(*(int(row[f"sum_{name}"]) for name in TALLY_FIELDS))
    return used


def task_grid(runs: Sequence[Run]) -> list[GridRow]:
    results = fair_results_of(runs)
    rows = []
    for task in dict.fromkeys(task for run in runs for task in results[run.pk]):
        cells: list[Cell | None] = []
        for run in runs:
            tries = results[run.pk].get(task, ())
            score, shown = score_of(tries), min(tries, key=lambda result: result.status == "pass", default=None)
            cells.append(
                Cell(run=run.pk, trial=shown.trial, score=score, unscored=len(tries) - score.trials) if shown else None
            )
        rows.append(
            GridRow(
                task=task, cells=cells, flaky=any(cell and 0 < cell.score.passes < cell.score.trials for cell in cells)
            )
        )
    return rows
