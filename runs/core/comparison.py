"""Two runs side by side: which tasks moved, whether that is more than chance, and what it cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from runs.core.reports import Comparison, Difference, Figure, Statistics, TaskComparison
from runs.core.scores import SCORED
from runs.core.statistics import (
    Look,
    Score,
    interval,
    look,
    look_at_targets,
    pass_all,
    pass_at,
    permutation_test,
    pooled,
)
from runs.core.text import count, listing
from runs.core.usage import Tally

NOTABLE_RATIO = 1.5
SHOWN_KS = (1, 2, 3, 5, 10)
_OPEN = {"queued", "running"}


class Result(NamedTuple):
    """A trial's first result under the current gates, without overrides or reruns of failures."""

    trial: int
    round: int
    status: str
    gates_digest: str
    seconds: float | None = None
    usage: Tally = Tally()
    children: int = 0
    children_finished: int = 0
    reward: float | None = None


Results = Mapping[str, Sequence[Result]]


@dataclass(frozen=True)
class Side:
    run: int
    results: Results
    # Words for each part of the set-up, by name.
    setup: Mapping[str, str]


@dataclass(frozen=True)
class Plan:
    """What was fixed before a paired comparison began."""

    rounds: int
    is_cancelled: bool = False
    targets: Sequence[str] = ()


_FIGURES: dict[str, Callable[[Result], float | None]] = {
    "time": lambda result: result.seconds,
    "tokens": lambda result: result.usage.tokens,
    "cost": lambda result: result.usage.cost_usd,
    "delegations": lambda result: result.children,
    "children finished": lambda result: result.children_finished,
}


def score_of(results: Sequence[Result]) -> Score:
    return Score(sum(r.status == "pass" for r in results), sum(r.status in SCORED for r in results))


def summarise(results: Results) -> Statistics:
    scores = {task: score for task, each in results.items() if (score := score_of(each)).trials}
    total, each_task = pooled(scores.values()), list(scores.values())
    fewest = min((score.trials for score in each_task), default=0)
    ks = sorted({k for k in (*SHOWN_KS, fewest) if 0 < k <= fewest})
    rate = float(total.rate) if total.trials else None
    return Statistics(
        passed=total.passes,
        scored=total.trials,
        trials=sum(map(len, results.values())),
        pass_rate=rate,
        interval=interval(total),
        mean_reward=fmean(_mean_reward(results[task]) for task in scores) if scores else None,
        pass_at_k={k: pass_at(k, each_task) or 0 for k in ks},
        pass_all_k={k: pass_all(k, each_task) or 0 for k in ks},
        flaky=[task for task, score in scores.items() if 0 < score.passes < score.trials],
    )


def _mean_reward(results: Sequence[Result]) -> float:
    """A pass is a reward of 1 and a fail of 0, unless the trial was imported with a reward of its own."""
    return fmean(r.status == "pass" if r.reward is None else r.reward for r in results if r.status in SCORED)


def paired_look(baseline: Results, candidate: Results, planned: int, targets: Sequence[str] = ()) -> Look:
    """Looks at the rounds that both sides have finished."""
    tasks = [task for task in baseline if _same_gates(baseline[task], candidate.get(task, ()))]
    sides = [{(task, r.round): r.status for task in tasks for r in side[task]} for side in (baseline, candidate)]
    rounds: list[dict[str, tuple[bool, bool]] | None] = []
    for number in range(1, planned + 1):
        pairs = {task: [side.get((task, number)) for side in sides] for task in tasks}
        statuses = {status for pair in pairs.values() for status in pair}
        if statuses & {None, *_OPEN}:
            break
        rounds.append(
            {task: (a == "pass", b == "pass") for task, (a, b) in pairs.items()} if statuses <= set(SCORED) else None
        )
    return look_at_targets(rounds, planned, targets) if targets and set(tasks) - set(targets) else look(rounds, planned)


def compare(baseline: Side, candidate: Side, plan: Plan | None = None) -> Comparison:
    names = dict.fromkeys([*baseline.results, *candidate.results])
    spoiled = _spoiled_rounds([baseline, candidate]) if plan and not plan.is_cancelled else set()
    tasks = [
        _task(
            name, *([r for r in side.results.get(name, ()) if r.round not in spoiled] for side in (baseline, candidate))
        )
        for name in names
    ]
    left_out = [f"{count(len(spoiled), 'round')} with an error did not count."] * bool(spoiled)
    comparable = [task for task in tasks if task.change != "not comparable"]
    standing = plan and paired_look(baseline.results, candidate.results, plan.rounds, plan.targets)
    if plan and standing:
        test, verdict = standing.test, "inconclusive" if plan.is_cancelled else standing.verdict
    else:
        test = permutation_test((task.baseline, task.candidate) for task in comparable)
        verdict = test.verdict()
    caveat, others = _caveat([baseline, candidate], plan), standing.others if standing else None
    targets = list(plan.targets) if plan and others else []
    has_harmed = bool(standing and standing.has_harmed_others)
    deciding = [task for task in comparable if not targets or (task.task in targets) != has_harmed]
    where = "on the other tasks " if has_harmed else f"on {listing(targets)} " * bool(targets)
    order = ["broken", "fixed", "not comparable", "unchanged"]
    by_change = {change: [task.task for task in tasks if task.change == change] for change in order}
    figures = [_figure(what, baseline, candidate, [task.task for task in comparable]) for what in _FIGURES]
    return Comparison(
        baseline=baseline.run,
        candidate=candidate.run,
        verdict=verdict,
        sentence=" ".join(
            [_verdict_words(verdict, deciding, caveat, where), *_change_words(by_change, figures), *left_out]
        ),
        interleaved=plan is not None,
        p_better=float(test.p_better),
        p_worse=float((others if others and has_harmed else test).p_worse),
        targets=targets,
        p_others_worse=float(others.p_worse) if others else None,
        fixed=by_change["fixed"],
        broken=by_change["broken"],
        not_comparable=by_change["not comparable"],
        tasks=sorted(tasks, key=lambda task: order.index(task.change)),
        figures=figures,
        differences=[
            Difference(what=what, baseline=baseline.setup[what], candidate=words)
            for what, words in candidate.setup.items()
            if baseline.setup.get(what, words) != words
        ],
    )


def _spoiled_rounds(sides: Sequence[Side]) -> set[int]:
    results = (result for side in sides for each in side.results.values() for result in each)
    return {result.round for result in results if result.status not in (*SCORED, *_OPEN)}


def _same_gates(baseline: Sequence[Result], candidate: Sequence[Result]) -> bool:
    both = (*baseline, *candidate)
    return (
        bool(baseline and candidate) and len({result.gates_digest for result in both if result.status in SCORED}) <= 1
    )


def _task(name: str, baseline: Sequence[Result], candidate: Sequence[Result]) -> TaskComparison:
    before, after = score_of(baseline), score_of(candidate)
    unscored = [side for side, score in (("baseline", before), ("candidate", after)) if not score.trials]
    why = f"no score in the {' or the '.join(unscored)}" if unscored else ""
    why = why or ("" if _same_gates(baseline, candidate) else "graded by different gates")
    change = (
        "not comparable"
        if why
        else "fixed"
        if after.rate > before.rate
        else "broken"
        if after.rate < before.rate
        else "unchanged"
    )
    wanted = ("fail", "pass") if change == "fixed" else ("pass", "fail")
    shown = [
        min(side, key=lambda r: r.status != status, default=None)
        for side, status in zip((baseline, candidate), wanted, strict=True)
    ]
    trials = {f"{side}_trial": r.trial if r else None for side, r in zip(("baseline", "candidate"), shown, strict=True)}
    return TaskComparison.model_validate(
        {"task": name, "change": change, "why": why, "baseline": before, "candidate": after} | trials
    )


def total_of(what: str, results: Results, tasks: Sequence[str]) -> float | None:
    """Each task's mean, summed, so that runs with different numbers of trials compare fairly."""
    values = [[_FIGURES[what](result) for result in results[task] if result.status in SCORED] for task in tasks]
    known = [[value for value in each if value is not None] for each in values]
    return sum(map(fmean, known)) if values and known == values else None


def _figure(what: str, baseline: Side, candidate: Side, tasks: Sequence[str]) -> Figure:
    before, after = total_of(what, baseline.results, tasks), total_of(what, candidate.results, tasks)
    ratio = after / before if before and after is not None else None
    bounds = _is_lower_bound(what, baseline, tasks), _is_lower_bound(what, candidate, tasks)
    return Figure(what=what, baseline=before, candidate=after, ratio=ratio, are_lower_bounds=bounds)


def _is_lower_bound(what: str, side: Side, tasks: Sequence[str]) -> bool:
    scored = (result for task in tasks for result in side.results[task] if result.status in SCORED)
    return what in ("tokens", "cost") and any(result.usage.is_lower_bound for result in scored)


def _caveat(sides: Sequence[Side], plan: Plan | None) -> str:
    if plan and plan.is_cancelled:
        return "the comparison was stopped before its last round"
    statuses = {result.status for side in sides for results in side.results.values() for result in results}
    return "trials are still going" if statuses & _OPEN else ""


def _verdict_words(verdict: str, comparable: Sequence[TaskComparison], caveat: str, where: str) -> str:
    if caveat and verdict == "inconclusive":
        return f"Inconclusive: {caveat}."
    if not comparable:
        return "Inconclusive: no task was scored on both sides by the same gates."
    before, after = pooled(task.baseline for task in comparable), pooled(task.candidate for task in comparable)
    change = f"{verdict.capitalize()}: {where}the score went from {before} to {after}"
    if verdict != "inconclusive":
        return f"{change}, and chance is unlikely to explain that."
    if all(task.change == "unchanged" for task in comparable):
        return f"{change}. No task moved, but a small difference could go unseen."
    return f"{change}, and chance alone could do that."


def _change_words(by_change: Mapping[str, Sequence[str]], figures: Sequence[Figure]) -> list[str]:
    words = [
        f"{label}: {listing(by_change[key])}."
        for key, label in (("broken", "Broke"), ("fixed", "Fixed"))
        if by_change[key]
    ]
    phrases = {"time": "took {} times as long", "tokens": "used {} times the tokens", "cost": "cost {} times as much"}
    notable = [
        phrases[figure.what].format(f"{figure.ratio:.1f}" if figure.ratio > 1 else f"{figure.ratio:.2f}")
        for figure in figures
        if figure.what in phrases and figure.ratio and not 1 / NOTABLE_RATIO < figure.ratio < NOTABLE_RATIO
    ]
    words += [f"The candidate {listing(notable)}."] if notable else []
    left_out = by_change["not comparable"]
    return words + ([f"{count(len(left_out), 'task')} could not be compared."] if left_out else [])
