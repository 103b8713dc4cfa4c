from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from runs.models import Attempt, Worker

# Times come from the database, so that the clocks of different hosts need not agree.
ALIVE_FOR = timedelta(seconds=10)


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(stopping=False, seen_at__gt=Now() - ALIVE_FOR).order_by("id")


def has_open_attempts(profile: str) -> bool:
    return Attempt.objects.filter(state__in=Attempt.OPEN, trial__run__profile=profile).exists()
