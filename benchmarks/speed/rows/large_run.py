"""A cold load of a large run's page, until its table of results shows."""

from benchmarks.speed import harbor
from benchmarks.speed.bench import Bench
from benchmarks.speed.browser import Chromium, chromium, cold_load
from benchmarks.speed.environments import Peers
from benchmarks.speed.errors import require
from benchmarks.speed.ours import Tackroom
from benchmarks.speed.processes import free_port
from benchmarks.speed.table import Line, Target
from benchmarks.speed.web import get_json

TRIES = 5
# Neither page reads transcripts, so each trial is one reply.
STEPS = 0
SHOWN = r"task-\d{4}"


def measure(bench: Bench) -> list[Line]:
    tasks, ours = bench.size(400, quick=20), Tackroom(bench)
    with chromium() as browser:
        with ours.up():
            run = ours.run(tasks * TRIES, STEPS, tasks=tasks)
            browser.sign_in(ours.login_link())
            seconds = cold_load(bench, browser, "Tackroom", ours.url + run.path, SHOWN).seconds
        theirs = _harbor_seconds(bench, bench.peers, browser, tasks) if bench.peers else None
    return [Line(f"Cold load of a {tasks * TRIES:,}-trial run", "s", seconds, harbor.NAME, theirs, Target(1 / 5))]


def _harbor_seconds(bench: Bench, peers: Peers, browser: Chromium, tasks: int) -> float:
    peer, port = harbor.Harbor(bench, peers), free_port()
    peer.write_job(tasks, TRIES, STEPS)
    with peer.viewer(port) as viewer:
        viewer.until_listening(port)
        url = f"http://127.0.0.1:{port}"
        require("Harbor's trials", get_json(f"{url}/api/jobs/{harbor.JOB}/trials")["total"], tasks * TRIES)
        return cold_load(bench, browser, "Harbor", f"{url}/jobs/{harbor.JOB}", SHOWN).seconds
