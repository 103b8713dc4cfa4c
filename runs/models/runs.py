from functools import cached_property

from django.db import models
from django.db.models import Q
from pydantic import TypeAdapter

from runs.core.endpoints import SCRIPTED, ModelChoice
from runs.core.gates import Gate
from runs.core.text import count
from runs.models.agents import Revision
from runs.models.batteries import BatteryVersion, Task
from runs.models.metered import Metered
from runs.models.workers import Worker


class Run(Metered):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        FINISHED = "finished"
        CANCELLED = "cancelled"

    version = models.ForeignKey(BatteryVersion, models.PROTECT, related_name="runs")
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="runs")
    model_name = models.TextField()
    model = models.JSONField()
    # The agent's mid and light models, by tier.
    tiers = models.JSONField(default=dict)
    parallel = models.PositiveIntegerField()
    trials_per_task = models.PositiveIntegerField()
    sandboxed = models.BooleanField()
    # Stands for the endpoints and keys of the command that launched it. See Worker.profile.
    profile = models.CharField(max_length=32, blank=True)
    started_by = models.CharField(max_length=200)

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    # Why it ended before all its trials had.
    stop_reason = models.TextField(blank=True)
    trial_count = models.PositiveIntegerField()
    passed = models.PositiveIntegerField(default=0)
    failed = models.PositiveIntegerField(default=0)
    errors = models.PositiveIntegerField(default=0)
    unscored = models.PositiveIntegerField(default=0)
    # Goes up with every write to the run. Live pages ask for what has changed since the number that they saw.
    change = models.BigIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["status"])]

    def get_absolute_url(self) -> str:
        return f"/runs/{self.pk}/"

    @cached_property
    def model_choice(self) -> ModelChoice:
        return ModelChoice.model_validate(self.model)

    @property
    def is_session(self) -> bool:
        return self.version.battery_id is None

    @property
    def title(self) -> str:
        return self.version.battery.name if self.version.battery else "Session"

    @property
    def is_scripted(self) -> bool:
        return self.model_name.startswith(f"{SCRIPTED}/")

    @property
    def is_open(self) -> bool:
        return self.status in (self.Status.QUEUED, self.Status.RUNNING)

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def settled(self) -> int:
        return self.scored + self.errors + self.unscored

    @property
    def without_verdict(self) -> int:
        return self.trial_count - self.scored - self.errors

    @property
    def score_in_words(self) -> str:
        """Errors are beside the score and never inside it."""
        if self.is_session and not self.errors:
            return "no gates"
        parts = [f"{self.passed}/{self.scored} passed" if self.scored else "no score"]
        parts += [count(self.errors, "error")] if self.errors else []
        parts += [f"{self.unscored} unscored"] if self.unscored else []
        return ", ".join(parts + ([f"{self.trial_count - self.settled} to go"] if self.is_open else []))


class Trial(Metered):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        PASS = "pass"
        FAIL = "fail"
        ERROR = "error"
        UNSCORED = "unscored"

    OPEN = (Status.QUEUED, Status.RUNNING)

    run = models.ForeignKey(Run, models.CASCADE, related_name="trials")
    task = models.ForeignKey(Task, models.PROTECT, related_name="+")
    number = models.PositiveIntegerField()
    limits = models.JSONField()
    delegation = models.JSONField(default=dict)

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    reason = models.TextField(blank=True)
    limit_reached = models.CharField(max_length=16, blank=True)
    # A person sent it a message or cancelled a child, so its result is not the agent's alone.
    was_steered = models.BooleanField(default=False)
    attempt_count = models.PositiveIntegerField(default=0)
    gates_passed = models.PositiveIntegerField(null=True)
    gate_count = models.PositiveIntegerField()
    agent_seconds = models.FloatField(null=True)
    change = models.BigIntegerField(default=0)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "task", "number"], name="trial_unique")]
        indexes = [models.Index(fields=["run", "status", "id"])]

    def get_absolute_url(self) -> str:
        return f"/trials/{self.pk}/"

    @property
    def is_open(self) -> bool:
        return self.status in self.OPEN


class Attempt(models.Model):
    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        # It gave its trial's result.
        DECIDED = "decided"
        # It ended in error and was followed by another.
        RETRIED = "retried"
        # Its worker stopped, or its run did. This is nobody's failure.
        DROPPED = "dropped"

    OPEN = (State.QUEUED, State.RUNNING)

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    reason = models.TextField(blank=True)

    # The worker that it was offered to, and then the one that claimed it.
    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, related_name="attempts")
    worker_name = models.CharField(max_length=300, blank=True)
    offered_at = models.DateTimeField(null=True)
    owner_token = models.CharField(max_length=32, blank=True)
    lease_ends_at = models.DateTimeField(null=True)

    sandbox = models.CharField(max_length=16, blank=True)
    start_tree = models.CharField(max_length=64, blank=True)
    final_tree = models.CharField(max_length=64, blank=True)
    event_count = models.PositiveIntegerField(default=0)
    wait_seconds = models.FloatField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["trial", "number"], name="attempt_number_unique"),
            models.UniqueConstraint(
                fields=["trial"], condition=Q(state__in=["queued", "running", "decided"]), name="one_result_a_trial"
            ),
        ]
        indexes = [models.Index(fields=["state"])]
        ordering = ["number"]

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN


class GateResult(models.Model):
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="gate_results")
    name = models.CharField(max_length=200)
    # The gate as it was when it gave this result.
    gate = models.JSONField()
    status = models.CharField(max_length=16)
    reason = models.TextField()
    output = models.TextField(blank=True)
    seconds = models.FloatField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    @cached_property
    def definition(self) -> Gate:
        return TypeAdapter(Gate).validate_python(self.gate)
