"""A session's place in its tree: its parent, its children, its inbox, and the keep-alive that ties them together."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from runs.core.endpoints import ModelChoice
from runs.core.events import Outcome, Parked, SessionStarted, Source, Woke
from runs.core.text import listing
from workers.harness.kernel import Kernel
from workers.harness.prompts import prompt, system_prompt
from workers.harness.session import Session
from workers.harness.setting import Setting

# Children tend to report at about the same time, and each waking costs a model call.
GATHER_SECONDS = 1.0


@dataclass(frozen=True)
class Letter:
    source: Source
    sender: str
    text: str


@dataclass(frozen=True)
class Role:
    key: str
    name: str
    model: ModelChoice
    read_only: bool = False


class Member:
    def __init__(self, setting: Setting, role: Role, parent: "Member | None", handle: Callable[..., Any]) -> None:
        self.setting, self.role, self.parent = setting, role, parent
        self.key, self.name = role.key, role.name
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: list[Member] = []
        self.outcome: Outcome = "running"
        self.end_reason = ""
        self.has_replied = self.is_listed = self.is_parked = False
        self.inbox: list[Letter] = []
        self.child_slots = asyncio.Semaphore(setting.assignment.delegation.max_running)
        self._changed = asyncio.Event()
        window = role.model.settings.context_window
        facts = {"model": str(role.model), "read_only": role.read_only, "context_window": window}
        setting.emit(role.key, SessionStarted(name=role.name, parent=parent.key if parent else None, **facts))
        system = system_prompt(setting.assignment, self.depth, role.name, role.read_only)
        kernel = Kernel(setting, role.read_only, partial(handle, self))
        self.session = Session(setting, role.key, role.model, system, kernel, "subagents" if parent else "work")
        self.session.before_call.append(self._read_inbox)
        self.session.lasting.append(self._describe_children)

    @property
    def running_children(self) -> list["Member"]:
        return [child for child in self.children if child.outcome == "running"]

    @property
    def listed_children(self) -> list["Member"]:
        return [child for child in self.children if child.is_listed]

    def post(self, letter: Letter) -> None:
        self.inbox.append(letter)
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Wait for something about the inbox or the children to hold, or for the time to pass."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()

    async def converse(self) -> None:
        """Take turns until there is nothing to react to. With keep-alive on, no child is running by then."""
        await self.session.take_turn()
        while await self._has_news():
            await self.session.take_turn()

    async def _has_news(self) -> bool:
        if not self.setting.assignment.delegation.keep_alive:
            return any(letter.source == "person" for letter in self.inbox)
        # Checked again after each wait, since a child that a person cancels or a sibling wakes changes the picture.
        while self.running_children and not self.inbox:
            await self._park()
        return bool(self.inbox)

    async def _park(self) -> None:
        self.session.emit(Parked(cause="turn-ended", children=tuple(child.key for child in self.running_children)))
        self.is_parked = True
        await self.until(lambda: self.inbox or not self.running_children)
        if all(letter.source != "person" for letter in self.inbox):
            await self.until(lambda: not self.running_children, GATHER_SECONDS)
        self.is_parked = False
        self.session.emit(Woke())

    async def _read_inbox(self) -> None:
        letters, self.inbox = self.inbox, []
        for letter in letters:
            if letter.text:
                self.session.tell(letter.text, letter.source, letter.sender)
        if {letter.sender for letter in letters} & {child.key for child in self.children}:
            running = listing((child.name for child in self.running_children), most=20)
            self.session.tell(prompt("children_running", names=running) if running else prompt("children_ended"))

    def _describe_children(self) -> str:
        children = ", ".join(f"{child.name} ({child.outcome})" for child in self.listed_children)
        return f"Your children: {children}." if children else ""
