"""Starting the instant model, and asking what it has seen."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.errors import require
from benchmarks.speed.processes import Started, free_port, plain_environment, running
from benchmarks.speed.web import get_json


@dataclass(frozen=True)
class InstantModel:
    url: str
    program: Started

    def waiting(self) -> int:
        return self._count("waiting")

    def release(self) -> None:
        get_json(f"{self.url}/release")

    @contextmanager
    def expecting(self, steps: int) -> Iterator[None]:
        before = self._count("steps")
        yield
        require("Cells whose right output reached the model", self._count("steps") - before, steps)

    def _count(self, name: str) -> int:
        return int(get_json(f"{self.url}/counts").get(name, 0))


@contextmanager
def instant_model(folder: Path) -> Iterator[InstantModel]:
    port = free_port()
    with running([sys.executable, "-m", "benchmarks.speed.model_server", port], plain_environment(), folder) as program:
        program.until_listening(port)
        yield InstantModel(f"http://127.0.0.1:{port}/v1", program)
