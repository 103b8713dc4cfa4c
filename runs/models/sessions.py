from functools import cached_property

from django.db import models

from runs.core.events import Body, read_body
from runs.models.metered import Metered
from runs.models.runs import Attempt


class Session(Metered):
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="sessions")
    key = models.CharField(max_length=200)
    name = models.TextField()
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
    model_name = models.TextField(blank=True)
    outcome = models.CharField(max_length=16, default="running")
    tool_calls = models.PositiveIntegerField(default=0)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "key"], name="session_key_unique")]
        ordering = ["id"]


class Event(models.Model):
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    session = models.ForeignKey(Session, models.CASCADE, related_name="events")
    at = models.DateTimeField()
    kind = models.CharField(max_length=32)
    data = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "number"], name="event_number_unique")]
        ordering = ["number"]

    @cached_property
    def body(self) -> Body:
        return read_body(self.data)


class ModelCall(Metered):
    """One request that used something, or may have. Every total is a sum of these."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="model_calls")
    event_number = models.PositiveIntegerField()
    at = models.DateTimeField()
    model_name = models.TextField()
    purpose = models.CharField(max_length=16)
    seconds = models.FloatField()
    queue_seconds = models.FloatField()
