"""A battery over time: its leaderboard, its trend, and its runs task by task."""

from collections.abc import Sequence
from typing import Self

from runs.core.batteries import gates_key
from runs.core.comparison import score_of
from runs.core.statistics import Score, interval, pooled
from runs.core.usage import Tally
from runs.core.values import Frozen
from runs.models import Battery, Run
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
    def of(cls, runs: Sequence[Run]) -> Self:
        latest, score = runs[0], pooled(run.fair_score for run in runs)
        used, trials = sum((run.usage for run in runs), Tally()), sum(run.trial_count + run.rerun_count for run in runs)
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
    """Those that had all the battery's current tasks and gates, or else the latest run's."""
    current = gates_key(battery.current.tasks.values_list("key", "gates_digest")) if battery.current else ""
    return [run for run in runs if run.gates_key == current] or [
        run for run in runs if run.gates_key == runs[0].gates_key
    ]


def leaderboard(battery: Battery, runs: Sequence[Run]) -> Leaderboard:
    ranked, groups = ranked_runs(battery, runs), dict[object, list[Run]]()
    for run in ranked:
        groups.setdefault(
            (run.revision.agent_id, harness_of(run), run.model_name, _settings(run), run.terms_key), []
        ).append(run)
    standings = sorted(map(Standing.of, groups.values()), key=lambda s: (s.pass_rate, s.interval[0]), reverse=True)
    return Leaderboard(standings=standings, left_out=len(runs) - len(ranked))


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
