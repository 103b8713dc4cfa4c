from collections.abc import Iterator, Sequence

from django.db import transaction

from runs.core import batteries
from runs.core.text import storable
from runs.formats.battery import BatterySource
from runs.models import Battery, BatteryVersion, Task
from runs.services.storage import FileStore


def store_battery(*, source: BatterySource) -> BatteryVersion:
    """Storing the same content again gives the same version."""
    spec = source.battery
    source.files.commit(FileStore())
    with transaction.atomic():
        battery, _ = Battery.objects.select_for_update().get_or_create(name=spec.name)
        facts = {"description": spec.description, "source": storable(str(source.path)), "task_count": len(spec.tasks)}
        version, is_new = battery.versions.get_or_create(digest=spec.digest(), defaults=facts)
        if is_new:
            add_tasks(version, spec.tasks)
        battery.current = version
        battery.save(update_fields=["current"])
    return version


def add_tasks(version: BatteryVersion, tasks: Sequence[batteries.Task]) -> None:
    Task.objects.bulk_create(_task_rows(version, tasks), batch_size=500)


def _task_rows(version: BatteryVersion, tasks: Sequence[batteries.Task]) -> Iterator[Task]:
    positions: dict[str | None, int] = {}
    for task in tasks:
        yield Task(
            version=version,
            key=task.id,
            track=task.track or "",
            track_position=positions.setdefault(task.track, len(positions)),
            digest=task.digest(),
            spec=task.model_dump(mode="json"),
        )
