"""The demo: a battery and an agent from examples/, run for real on the scripted model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from django.conf import settings
from filelock import FileLock, Timeout

from dashboard.cli.startup import system_user
from dashboard.folders import BUNDLED
from runs.core.endpoints import SCRIPTED
from runs.core.errors import Refused
from runs.formats import endpoints
from runs.formats.battery import read_battery
from runs.formats.toml import parse_toml, read_text_file, validate
from runs.queries.runs import open_runs
from runs.services.agents import add_agent
from runs.services.launch import Launch, cancel_run, launch_run
from workers.scripted import Script, ScriptedEndpoint

DEMO = BUNDLED / "examples" / "demo"
_CONFIG = """# The demo writes this file each time it starts. The price is made up, to show how costs are counted.
[endpoints.{name}]
url = "{url}"
models.demo.price = {{ input = 1.0, cached = 0.1, output = 4.0 }}
"""


@contextmanager
def playing(sandboxed: bool) -> Iterator[None]:
    script = validate(Script, parse_toml(read_text_file(DEMO / "script.toml"), DEMO), DEMO)
    lock = FileLock(settings.DATA_FOLDER / "demo.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise Refused("The demo is already running. Stop that one first, or set another TACKROOM_HOME.") from None
    with _endpoint(script) as endpoint:
        (settings.DATA_FOLDER / endpoints.FILE_NAME).write_text(_CONFIG.format(name=SCRIPTED, url=endpoint.url))
        # What an earlier demo left unfinished would hold up the new run.
        for run in open_runs().filter(model_name__startswith=f"{SCRIPTED}/"):
            cancel_run(run_id=run.pk, by="a restart of the demo")
        agent = add_agent(folder=DEMO / "scout", author=system_user(), relink=True).agent
        launch = Launch(started_by=system_user(), agent=agent.name, parallel=3, sandboxed=sandboxed)
        launch_run(battery=read_battery(DEMO), launch=launch)
        yield


def _endpoint(script: Script) -> ScriptedEndpoint:
    """On the port that it had before if that is free, since a run can be rerun only at the address that it recorded."""
    if earlier := endpoints.read_endpoints(settings.DATA_FOLDER, {}).get(SCRIPTED):
        with suppress(OSError):
            return ScriptedEndpoint(script.next_step, urlsplit(earlier.url).port or 0)
    return ScriptedEndpoint(script.next_step)
