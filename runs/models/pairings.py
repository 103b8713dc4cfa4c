from django.db import models


class Pairing(models.Model):
    """Two fresh runs, one for each side, whose trials are interleaved at random, round by round."""

    class State(models.TextChoices):
        RUNNING = "running"
        FINISHED = "finished"
        CANCELLED = "cancelled"

    baseline = models.OneToOneField("Run", models.CASCADE, related_name="+")
    candidate = models.OneToOneField("Run", models.CASCADE, related_name="+")
    rounds = models.PositiveIntegerField()
    # The tasks that a proof is about. The others are only checked for harm. With none, all are tested alike.
    targets = models.JSONField(default=list)
    state = models.CharField(max_length=16, choices=State, default=State.RUNNING, db_index=True)

    def get_absolute_url(self) -> str:
        return f"/compare/?baseline={self.baseline_id}&candidate={self.candidate_id}"
