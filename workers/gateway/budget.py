"""What a whole tree of sessions has spent, checked before each call."""

from runs.core.limits import LimitName, Limits
from runs.core.usage import NANO, Tally, show_dollars
from workers.gateway.clock import TreeClock


class LimitHit(Exception):
    def __init__(self, limit: LimitName, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.clock = TreeClock()
        self.tokens = 0
        self.cost_usd = 0.0
        self.turns = 0

    def check(self) -> None:
        limits = self.limits
        if self.tokens >= limits.max_tokens:
            raise LimitHit("tokens", f"The token limit was reached: {self.tokens:,} of {limits.max_tokens:,}.")
        if self.cost_usd >= limits.max_cost_usd:
            spent = f"{show_dollars(self.cost_usd)} of {show_dollars(limits.max_cost_usd)}"
            raise LimitHit("cost", f"The cost limit was reached: {spent}.")
        if self.turns >= limits.max_turns:
            raise LimitHit("turns", f"The limit of {limits.max_turns:,} model calls was reached.")

    def share_spent(self, next_call_tokens: int, calls_ahead: int) -> float:
        """How near the nearest limit will be after some more calls of this size."""
        limits, cost_per_call = self.limits, self.cost_usd / max(1, self.turns)
        return max(
            (self.tokens + next_call_tokens * calls_ahead) / limits.max_tokens,
            (self.cost_usd + cost_per_call * calls_ahead) / limits.max_cost_usd,
            (self.turns + calls_ahead) / limits.max_turns,
            self.clock.seconds / limits.timeout,
        )

    def charge(self, usage: Tally, estimated_tokens: int) -> None:
        """A server that reports no usage is charged the estimate here, though its figures are recorded as unknown."""
        self.tokens += estimated_tokens if usage.calls_without_tokens else usage.input_tokens + usage.output_tokens
        self.cost_usd += usage.cost_nano_usd / NANO
