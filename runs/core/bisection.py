"""Finding the revision that broke a task: a search by majority, and then a test on fresh trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from runs.core.statistics import Score, permutation_test

PROBE_TRIALS, CONFIRMING_TRIALS = 3, 8
BAR = Fraction(1, 100)


@dataclass(frozen=True)
class Probe:
    """Trials to run at these places in the list of revisions."""

    places: tuple[int, ...]
    trials: int


@dataclass(frozen=True)
class Conclusion:
    first_bad: int | None
    reason: str


def next_step(revisions: int, scores: Sequence[Score]) -> Probe | Conclusion:
    """Revisions are oldest first. `scores` are those of the probes so far, in the order of asking."""
    good, bad = 0, revisions - 1
    if len(scores) < 2:
        return Probe((good, bad), PROBE_TRIALS)
    oldest, latest, *rest = scores
    if _passes(latest):
        return Conclusion(None, f"The task passed {latest} at the latest revision, so it is not broken, or is flaky.")
    if not _passes(oldest):
        return Conclusion(
            None,
            f"The task passed only {oldest} at the oldest revision tried, so it is flaky, or broke for another reason.",
        )
    while bad - good > 1:
        middle = (good + bad) // 2
        if not rest:
            return Probe((middle,), PROBE_TRIALS)
        good, bad = (middle, bad) if _passes(rest.pop(0)) else (good, middle)
    if not rest:
        return Probe((good, bad), CONFIRMING_TRIALS)
    before, after = rest
    figures = f"On fresh trials the task passed {before} before the suspect and {after} with it"
    if permutation_test([(before, after)]).verdict(BAR) == "worse":
        return Conclusion(bad, f"{figures}.")
    return Conclusion(None, f"{figures}, which chance could do. The task is probably flaky.")


def _passes(score: Score) -> bool:
    return score.passes * 2 > score.trials
