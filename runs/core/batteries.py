"""A battery as it is stored: every file that it names has become a content hash."""

from typing import Literal

from runs.core.gates import Command, Gate
from runs.core.hosts import Hosts
from runs.core.limits import LimitChoices
from runs.core.values import Frozen, Label, Seconds


class TaskSettings(LimitChoices):
    """The keys that a task has both in battery.toml and in storage."""

    track: Label | None = None
    setup: Command | None = None
    hosts: Hosts = ()
    loopback: bool = False
    gate_timeout: Seconds = 120


class Solution(Frozen):
    kind: Literal["bash", "python", "folder"]
    content: str


class Task(TaskSettings):
    id: Label
    prompts: tuple[str, ...]
    gates: tuple[Gate, ...]
    fixture: str | None = None
    hidden: str | None = None
    solution: Solution | None = None
    requirements: tuple[str, ...] = ()


class Battery(Frozen):
    name: Label
    description: str = ""
    tasks: tuple[Task, ...]
