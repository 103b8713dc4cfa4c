"""Finding a record by the name or number that a person typed."""

from runs.core.errors import BadInput, Refused
from runs.core.text import listing, one_line, storable, suggest
from runs.models import Agent, Attempt, Battery, BatteryVersion, Run, Session


def find_run(typed: str) -> Run:
    """Takes "12", "#12" or the address of the run's page."""
    number = typed.strip().rstrip("/").rpartition("/")[2].removeprefix("#")
    run = Run.objects.filter(pk=number).first() if number.isdecimal() and len(number) < 18 else None
    if run is None:
        raise BadInput(f'There is no run "{typed}". `tackroom runs` lists them.')
    return run


def find_battery(name: str) -> BatteryVersion:
    battery = Battery.objects.filter(name=storable(name)).select_related("current").first()
    if battery is None or battery.current is None:
        names = list(Battery.objects.values_list("name", flat=True))
        hint = suggest(name, names) if names else "`tackroom init battery FOLDER` writes an example."
        raise BadInput(f'"{name}" is not a folder with a battery.toml, a file or a stored battery. {hint}')
    return battery.current


def find_agent(name: str) -> Agent:
    agent = Agent.objects.filter(name=storable(name)).first()
    if agent is None:
        hint = suggest(name, Agent.objects.values_list("name", flat=True))
        raise BadInput(f'There is no agent "{name}". {hint} `tackroom agent add FOLDER` adds one.')
    return agent


def find_live_session(run: Run, name: str | None, task: str | None) -> Session:
    """By name or id, or else the main one. `task` tells apart the trials of a run."""
    live = Session.objects.filter(attempt__trial__run=run, attempt__state=Attempt.State.RUNNING, outcome="running")
    sessions = list(live.select_related("attempt__trial__task") if run.is_open else ())
    sessions = [session for session in sessions if task in (None, session.attempt.trial.task.key)]
    found = [s for s in sessions if (name in (s.name, str(s.pk)) if name else s.parent_id is None)]
    if len(found) == 1:
        return found[0]
    choices = listing(
        (f"{one_line(s.name)} (id {s.pk}, task {s.attempt.trial.task.key})" for s in found or sessions), 10
    )
    if found:
        raise BadInput(f"That could be {choices}. Give an id as the name, or add --task.")
    raise Refused(f"Run {run.pk} has no such live session." + (f" It has {choices}." if sessions else ""))
