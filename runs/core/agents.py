"""An agent's settings, and which of its files mean what."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from runs.core.delegation import DelegationChoices
from runs.core.endpoints import ModelSettings
from runs.core.limits import LimitChoices
from runs.core.values import AnyCase, Frozen, Label, Seconds

DEFAULT_AGENT = "default"
SETTINGS_FILE = "agent.toml"


class ModelTiers(Frozen):
    strong: Label | None = None
    mid: Label | None = None
    light: Label | None = None


class HeartbeatSettings(Frozen):
    every: Seconds | None = None
    active_hours: Label | None = None
    timezone: Label | None = None


class AgentSettings(Frozen):
    harness: Annotated[Literal["builtin"], AnyCase] = "builtin"
    models: ModelTiers = ModelTiers()
    model_settings: ModelSettings = ModelSettings()
    limits: LimitChoices = LimitChoices()
    subagents: DelegationChoices = DelegationChoices()
    heartbeat: HeartbeatSettings = HeartbeatSettings()


@dataclass(frozen=True)
class AgentState:
    """A snapshot as a session loads it. `texts` is keyed by lower-case path."""

    settings: AgentSettings = field(default_factory=AgentSettings)
    texts: Mapping[str, str] = field(default_factory=dict)


def is_memory(path: str) -> bool:
    """Memories and lessons change all the time, so they hash apart from the files that make up the harness."""
    return path.lower() == "memory.md" or path.lower().startswith(("memory/", "lessons/"))
