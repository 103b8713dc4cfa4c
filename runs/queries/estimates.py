"""What trials will probably cost, going by earlier ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from runs.core import batteries
from runs.core.agents import AgentSettings
from runs.core.limits import resolve_limits
from runs.core.scores import SCORED
from runs.core.text import count
from runs.core.usage import Tally, show_dollars
from runs.models import Trial

TRIALS_LOOKED_AT = 2000


@dataclass(frozen=True)
class Estimate:
    trials: int
    # None where some task has no earlier trial with that figure.
    tokens: int | None
    cost_usd: float | None
    token_limit: int

    def __str__(self) -> str:
        most = f"At most {count(self.trials, 'trial')}"
        if self.tokens is None:
            limits = f"only their limits are known: {self.token_limit:,} tokens in all"
            return f"{most}. Not every task has been run on this model, so {limits}."
        cost = "at an unknown price" if self.cost_usd is None else f"and {show_dollars(self.cost_usd)}"
        return f"{most}: about {self.tokens:,} tokens {cost}, going by earlier trials."


class Side(NamedTuple):
    model: str
    agent: AgentSettings


def estimate(battery: str, tasks: Sequence[batteries.Task], sides: Sequence[Side], rounds: int) -> Estimate:
    used = {model: _earlier_usage(battery, model) for model in {side.model for side in sides}}
    each_round = [used[side.model][task.id] for side in sides for task in tasks]

    def total(figure: str) -> float | None:
        known = [[value for usage in each if (value := getattr(usage, figure)) is not None] for each in each_round]
        return rounds * sum(map(fmean, known)) if all(known) else None

    tokens, trials = total("tokens"), rounds * len(each_round)
    limit = sum(resolve_limits(side.agent.limits, task).max_tokens for side in sides for task in tasks)
    return Estimate(trials, None if tokens is None else round(tokens), total("cost_usd"), rounds * limit)


def _earlier_usage(battery: str, model: str) -> defaultdict[str, list[Tally]]:
    earlier = Trial.objects.filter(run__version__battery__name=battery, run__model_name=model)
    used: defaultdict[str, list[Tally]] = defaultdict(list)
    rows = earlier.filter(graded_status__in=SCORED).select_related("task").defer("task__spec", "limits", "delegation")
    for trial in rows.order_by("-id")[:TRIALS_LOOKED_AT]:
        used[trial.task.key].append(trial.usage)
    return used
