"""A battery over time: its leaderboard, its trend, and its runs task by task."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Self

from django.db.models import Sum

from runs.core.batteries import gates_key
from runs.core.comparison import score_of
from runs.core.scores import SCORED
from runs.core.statistics import Score, interval, pooled
from runs.core.usage import TALLY_FIELDS, Tally
from runs.core.values import Frozen
from runs.models import Battery, Run, Trial
from runs.queries.comparison import fair_results_of
from runs.queries.runs import listed_runs

RUNS_LOOKED_AT = 500


class Standing(Frozen):
    """One set-up's runs together, without overrides or reruns of failures."""

    agent: str
    snapshot: str
    model: str
    settings: str
    runs: list[int]
    score: Score
    unscored: int
    pass_rate: float
    interval: tuple[float, float]
    cost_usd_per_trial: float | None
    tokens_per_trial: float | None

    @classmethod
    def of(cls, runs: Sequence[Run], scored_usage: Mapping[int, Tally]) -> Self:
        latest, score = runs[0], pooled(run.fair_score for run in runs)
        used, trials = sum((scored_usage[run.pk] for run in runs), Tally()), score.trials
        return cls(
            agent=latest.revision.agent.name,
            snapshot=latest.revision.snapshot.harness_digest,
            model=latest.model_name,
            settings=_settings(latest),
            runs=[run.pk for run in runs],
            score=score,
            unscored=sum(run.trial_count for run in runs) - score.trials,
            pass_rate=float(score.rate),
            interval=interval(score) or (0, 1),
            cost_usd_per_trial=None if used.cost_usd is None else used.cost_usd / trials,
            tokens_per_trial=None if used.tokens is None else used.tokens / trials,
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


def finished_runs(battery: Battery) -> list[Run]:
    """Newest first. A paired comparison's runs have only the tasks that moved, so they are left out."""
    runs = listed_runs(battery=battery.name, status=Run.Status.FINISHED).filter(
        pairing=None, probe=None, fair_scored__gt=0
    )
    return list(runs.select_related("revision__snapshot")[:RUNS_LOOKED_AT])


def ranked_runs(battery: Battery, runs: Sequence[Run]) -> list[Run]:
    """Those that had all the battery's current tasks and gates, or else those of the latest run with the most tasks."""
    current = gates_key(battery.current.tasks.values_list("key", "gates_digest")) if battery.current else ""
    fullest = max(runs, key=lambda run: run.trial_count // run.trials_per_task, default=None)
    wanted = fullest.gates_key if fullest and all(run.gates_key != current for run in runs) else current
    return [run for run in runs if run.gates_key == wanted]


def leaderboard(battery: Battery, runs: Sequence[Run]) -> Leaderboard:
    ranked, groups = ranked_runs(battery, runs), dict[object, list[Run]]()
    for run in ranked:
        groups.setdefault(
            (run.revision.agent_id, harness_of(run), run.model_name, _settings(run), run.terms_key), []
        ).append(run)
    used = _scored_usage(ranked)
    standings = sorted(
        (Standing.of(group, used) for group in groups.values()),
        key=lambda s: (s.pass_rate, s.interval[0]),
        reverse=True,
    )
    return Leaderboard(standings=standings, left_out=len(runs) - len(ranked))


def trend(battery: Battery, runs: Sequence[Run]) -> list[TrendPoint]:
    """Oldest first."""
    ranked, latest, points = set(ranked_runs(battery, runs)), dict[int, tuple[str, str]](), []
    for run in sorted(runs, key=lambda run: run.pk):
        agent, harness = run.revision.agent, harness_of(run)
        points.append(
            TrendPoint(
                run=run.pk,
                at=run.created_at,
                agent=agent.name,
                model=run.model_name,
                score=run.fair_score,
                interval=interval(run.fair_score),
                harness=harness[0],
                harness_digest=harness[1],
                harness_changed=latest.get(agent.pk, harness) != harness,
                ranked=run in ranked,
            )
        )
        latest[agent.pk] = harness
    return points


def _scored_usage(runs: Sequence[Run]) -> dict[int, Tally]:
    """Without errors, which would make a model look cheap."""
    trials = Trial.objects.filter(run__in=runs, is_fair=True, graded_status__in=SCORED)
    rows = trials.values_list("run").annotate(*(Sum(name) for name in TALLY_FIELDS))
    return {run: Tally(*map(int, sums)) for run, *sums in rows}


def harness_of(run: Run) -> tuple[str, str]:
    """What a change to the harness changes. Memories and lessons are not part of it."""
    return run.harness, run.revision.snapshot.harness_digest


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


def _settings(run: Run) -> str:
    chosen = run.model_choice.settings.model_dump(exclude_none=True)
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in chosen.items())
