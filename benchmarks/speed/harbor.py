"""Harbor's viewer, and jobs for it to show."""

from contextlib import AbstractContextManager

from benchmarks.speed.bench import Bench
from benchmarks.speed.environments import Peers, peer_environment
from benchmarks.speed.processes import Command, Started, finish, running

NAME, JOB = "Harbor 0.26.0", "trivial-steps"


class Harbor:
    def __init__(self, bench: Bench, peers: Peers) -> None:
        self._folder, self._jobs = bench.folder, bench.folder / "jobs"
        self._bin = peers.python("harbor", ["harbor==0.26.0"], least=(3, 12))
        self._environment = peer_environment(bench.folder)

    def write_job(self, tasks: int, tries: int, steps: int) -> None:
        script: Command = [self._bin / "python", "-m", "benchmarks.peers.harbor_job"]
        finish([*script, self._jobs / JOB, tasks, tries, steps], self._environment, self._folder)

    def viewer(self, port: int) -> AbstractContextManager[Started]:
        options = ["--jobs", "--no-build", "--host", "127.0.0.1", "--port", str(port)]
        return running([self._bin / "harbor", "view", self._jobs, *options], self._environment, self._folder)
