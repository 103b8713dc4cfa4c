"""The agent's own time, which stands still while it waits on us or on the provider."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class AgentClock:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._waited = 0.0
        self._paused_at = 0.0
        self._pauses = 0
        self._deadlines: dict[asyncio.Timeout, float] = {}

    @property
    def waited_seconds(self) -> float:
        return self._waited + (time.monotonic() - self._paused_at if self._pauses else 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began - self.waited_seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._shift(+1)
        try:
            yield
        finally:
            self._shift(-1)

    def give_back(self, since_seconds: float) -> None:
        """Turn the clock back to an earlier reading, because what it has counted since was the provider's fault."""
        self._waited += max(0, self.seconds - since_seconds)
        self._shift(0)

    @asynccontextmanager
    async def limit(self, seconds: float) -> AsyncIterator[None]:
        """Like asyncio.timeout, on this clock."""
        async with asyncio.timeout(None) as timeout:
            self._deadlines[timeout] = self.seconds + seconds
            self._shift(0)
            try:
                yield
            finally:
                del self._deadlines[timeout]

    def _shift(self, pauses: int) -> None:
        self._waited, self._paused_at = self.waited_seconds, time.monotonic()
        self._pauses += pauses
        now = asyncio.get_running_loop().time()
        for timeout, due in self._deadlines.items():
            if not timeout.expired():
                timeout.reschedule(None if self._pauses else now + due - self.seconds)
