"""A battery as it is stored: every file that it names has become a content hash."""

from typing import Literal

from runs.core.delegation import DelegationChoices
from runs.core.gates import Command, Gate
from runs.core.hosts import Hosts
from runs.core.limits import LimitChoices
from runs.core.values import Filled, Frozen, Label, Positive, Seconds


class TaskSettings(LimitChoices):
    """The keys that a task has both in battery.toml and in storage."""

    track: Label | None = None
    setup: Command | None = None
    hosts: Hosts = ()
    loopback: bool = False
    gate_timeout: Seconds = 120
    subagents: DelegationChoices = DelegationChoices()
    autonomous: bool = False
    goal: Filled | None = None
    goal_tokens: Positive | None = None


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
    # For a session outside any battery: how long it waits for the person's next message.
    idle_seconds: float = 0


class Battery(Frozen):
    name: Label
    description: str = ""
    tasks: tuple[Task, ...]
