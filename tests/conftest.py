import asyncio
import os
import signal

import pytest
from hypothesis import settings

from runs.core.errors import AttemptError
from tests.support.endpoint import Endpoint
from tests.support.fleet import World
from tests.support.installation import Installation, fresh_database
from tests.support.player import Player
from tests.support.samples import SAMPLES
from workers.sandbox.policy import Policy, Tier
from workers.sandbox.requirements import prepare_python
from workers.sandbox.selftest import find_tier, prove
from workers.workbench import Workbench

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_configure():
    # Under nohup or in a shell's background these are ignored, and the commands that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


def pytest_collection_modifyitems(config, items):
    if not SAMPLES.is_dir():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("samples")])
        items[:] = [item for item in items if not item.get_closest_marker("samples")]


def pytest_terminal_summary(terminalreporter):
    if not SAMPLES.is_dir():
        terminalreporter.write_line(f"Tests of other harnesses' recordings were left out: there is no {SAMPLES}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def python(data_folder):
    return asyncio.run(prepare_python(data_folder / "pythons", data_folder))


@pytest.fixture(scope="session")
def working_tiers(python, data_folder, tmp_path_factory):
    """Each tier by name, or why this machine cannot have it."""
    found = {}
    for name in ("bubblewrap", "landlock"):
        try:
            found[name] = find_tier(name)
            asyncio.run(prove(found[name], python, tmp_path_factory.mktemp("proof"), data_folder))
        except AttemptError as error:
            found[name] = str(error)
    # As on Linux 6.2 to 6.11, where the warden has to check signals itself.
    found["old-landlock"] = Tier("landlock", 3) if isinstance(found["landlock"], Tier) else found["landlock"]
    return found


def _tier(working_tiers, name):
    if isinstance(working_tiers[name], str):
        pytest.skip(f"no {name} sandbox here: {working_tiers[name]}")
    return working_tiers[name]


@pytest.fixture(params=["bubblewrap", "landlock"])
def tier(request, working_tiers):
    return _tier(working_tiers, request.param)


@pytest.fixture
def best_tier(working_tiers):
    return _tier(working_tiers, "bubblewrap" if isinstance(working_tiers["bubblewrap"], Tier) else "landlock")


@pytest.fixture
def policy(tier, python, tmp_path):
    (tmp_path / "area" / "workspace").mkdir(parents=True)
    return Policy(tier, python, tmp_path / "area", tmp_path / "area" / "workspace")


@pytest.fixture
def endpoint():
    with Endpoint() as served:
        yield served


@pytest.fixture
def player(best_tier, endpoint, data_folder, tmp_path):
    """Plays attempts in this process, with real kernels and gates and no database."""
    return Player(Workbench(data_folder, tmp_path / "work", best_tier), endpoint, tmp_path)


@pytest.fixture
def each_tier_player(tier, endpoint, data_folder, tmp_path):
    return Player(Workbench(data_folder, tmp_path / "work", tier), endpoint, tmp_path)


@pytest.fixture
def driver(working_tiers, endpoint, data_folder, tmp_path):
    """A player for outside harnesses, which need a private loopback."""
    return Player(Workbench(data_folder, tmp_path / "work", _tier(working_tiers, "bubblewrap")), endpoint, tmp_path)


@pytest.fixture
def world(db, tmp_path, monkeypatch):
    return World(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    with fresh_database(os.environ.get("TACKROOM_DATABASE_URL")) as database_url, Endpoint() as endpoint:
        installation = Installation(tmp_path_factory.mktemp("migrated"), endpoint, database_url)
        installation.json("runs")
        (installation.home / "secret-key").unlink()
        yield installation


@pytest.fixture
def tackroom(best_tier, endpoint, tmp_path, migrated, python):
    """A new installation, used through its command as a person would."""
    like = migrated.environment["TACKROOM_DATABASE_URL"]
    with fresh_database(os.environ.get("TACKROOM_DATABASE_URL"), like) as database_url:
        installation = Installation(tmp_path, endpoint, database_url)
        installation.start_from(migrated, python)
        yield installation
        installation.end_processes()
