"""Numbering an attempt's events, masking secrets in them, and writing them in batches."""

import asyncio
import json
from collections.abc import Sequence
from datetime import UTC, datetime

from runs.core.attempts import Claim
from runs.core.events import Body, Event, read_body_json
from runs.core.text import mask
from runs.services.recording import record_events
from workers.database import in_database

BATCH_SECONDS = 0.2


class Recorder:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._escaped_secrets = list[str]()
        self._count = 0
        self._has_pending = asyncio.Event()
        self.pending: list[Event] = []

    def mask(self, secrets: Sequence[str]) -> None:
        self._escaped_secrets = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets]

    def emit(self, session: str, body: Body) -> Event:
        if self._escaped_secrets:
            text = body.model_dump_json()
            if (masked := mask(text, self._escaped_secrets)) != text:
                body = read_body_json(masked)
        self._count += 1
        self.pending.append(Event(number=self._count, session=session, at=datetime.now(UTC), body=body))
        self._has_pending.set()
        return self.pending[-1]

    async def keep_writing(self) -> None:
        """Runs until it is cancelled. What it has not written by then is still in `pending`."""
        while await self._has_pending.wait():
            await asyncio.sleep(BATCH_SECONDS)
            self._has_pending.clear()
            batch = list(self.pending)
            await in_database(record_events, claim=self._claim, batch=batch)
            del self.pending[: len(batch)]
