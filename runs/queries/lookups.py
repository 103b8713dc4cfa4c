"""Finding a record by the name or number that a person typed."""

from runs.core.errors import BadInput
from runs.core.text import storable, suggest
from runs.models import Agent, Battery, BatteryVersion, Run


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
