from functools import cached_property

from django.db import models

from runs.core.agents import AgentSettings


class Snapshot(models.Model):
    # Of the stored tree of all its files.
    digest = models.CharField(max_length=64, primary_key=True)
    # Of the same without memories and lessons.
    harness_digest = models.CharField(max_length=64)
    settings = models.JSONField()

    @cached_property
    def agent_settings(self) -> AgentSettings:
        return AgentSettings.model_validate(self.settings)


class Agent(models.Model):
    name = models.CharField(max_length=200, unique=True)
    # Empty for the default agent.
    folder = models.TextField(blank=True)


class Revision(models.Model):
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="revisions")
    snapshot = models.ForeignKey(Snapshot, models.PROTECT, related_name="+")
    author = models.CharField(max_length=200)
    why = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-id"]
