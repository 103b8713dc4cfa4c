"""Numbering an attempt's events, masking secrets in them, and writing them in batches."""

import asyncio
import json
import time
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
        self._count, self._due_at = 0, 0.0
        self._has_pending = asyncio.Event()
        self.pending: list[Event] = []

    def mask(self, secrets: Sequence[str]) -> None:
        self._escaped_secrets = [json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets]

    def emit(self, session: str, body: Body) -> Event:
        self._count += 1
        event = Event(number=self._count, session=session, at=datetime.now(UTC), body=body)
        if (masked := mask(event.body_json, self._escaped_secrets)) != event.body_json:
            event = Event(number=event.number, session=session, at=event.at, body=read_body_json(masked))
        self.pending.append(event)
        if not self._has_pending.is_set():
            self._due_at = time.monotonic() + BATCH_SECONDS
            self._has_pending.set()
        return event

    async def keep_writing(self) -> None:
        """Runs until it is cancelled. What it has not written by then is still in `pending`."""
        while await self._has_pending.wait():
            await asyncio.sleep(self._due_at - time.monotonic())
            self._has_pending.clear()
            batch = list(self.pending)
            await in_database(record_events, claim=self._claim, batch=batch)
            del self.pending[: len(batch)]
