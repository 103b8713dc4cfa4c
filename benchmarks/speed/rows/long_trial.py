"""A cold load of one long trial's page, until its transcript shows."""

from urllib.parse import quote

from benchmarks.speed import harbor, inspect_ai
from benchmarks.speed.bench import Bench
from benchmarks.speed.browser import Chromium, Load, chromium, cold_load
from benchmarks.speed.environments import Peers
from benchmarks.speed.ours import Tackroom
from benchmarks.speed.processes import free_port
from benchmarks.speed.table import Line, Target

# Any cell's source or output. Harbor shows outputs only when a step is opened.
SHOWN = r"result-(%d|\d+)-ok"


def measure(bench: Bench) -> list[Line]:
    steps = bench.size(2000, quick=200)
    work = f"Cold load of a {steps:,}-step trial"
    with chromium() as browser:
        ours = _ours(bench, browser, steps)
        inspect = _inspect(bench, bench.peers, browser, steps) if bench.peers else None
        other = _harbor(bench, bench.peers, browser, steps) if bench.peers else None
    seconds, kilobytes = (inspect.seconds, inspect.kilobytes) if inspect else (None, None)
    return [
        Line(work, "s", ours.seconds, inspect_ai.NAME, seconds, Target(1 / 10)),
        *([Line(work, "s", ours.seconds, harbor.NAME, other.seconds)] if other else []),
        Line(
            "Its bytes before charts", "KB", ours.kilobytes, inspect_ai.NAME, kilobytes, Target(300, is_absolute=True)
        ),
    ]


def _ours(bench: Bench, browser: Chromium, steps: int) -> Load:
    ours = Tackroom(bench)
    with ours.up():
        (trial,) = ours.run(1, steps).trials
        browser.sign_in(ours.login_link())
        return cold_load(bench, browser, "Tackroom", ours.url + trial.path, SHOWN)


def _inspect(bench: Bench, peers: Peers, browser: Chromium, steps: int) -> Load:
    inspect, port = inspect_ai.Inspect(bench, peers), free_port()
    log = inspect.long_log(steps)
    with inspect.viewer(log.parent, port) as viewer:
        viewer.until_listening(port)
        url = f"http://127.0.0.1:{port}/#/logs/{quote(log.name)}/samples/sample/1/1/transcript"
        return cold_load(bench, browser, "Inspect", url, SHOWN)


def _harbor(bench: Bench, peers: Peers, browser: Chromium, steps: int) -> Load:
    peer, port = harbor.Harbor(bench, peers), free_port()
    peer.write_job(tasks=1, tries=1, steps=steps)
    with peer.viewer(port) as viewer:
        viewer.until_listening(port)
        url = f"http://127.0.0.1:{port}"
        return cold_load(bench, browser, "Harbor", f"{url}/jobs/{harbor.JOB}/trials/task-0001__1", SHOWN)
