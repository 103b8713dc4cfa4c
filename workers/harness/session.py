"""One model context and its tool loop."""

import re
from dataclasses import dataclass
from typing import Literal

from runs.core.attempts import Assignment
from runs.core.errors import AttemptError
from runs.core.events import Body, Emit, Outcome, Prompt, SessionEnded, SessionStarted, ToolCall, ToolResult
from runs.core.trees import Store
from workers.gateway.budget import LimitHit
from workers.gateway.faults import ContextOverflow
from workers.gateway.gateway import Gateway
from workers.gateway.messages import Answer, Message, Request, ToolOutput, User
from workers.harness.kernel import Kernel
from workers.harness.prompts import prompt, system_prompt
from workers.harness.tool import PYTHON, BrokenCall, read_cell
from workers.sandbox.policy import Policy

MAX_EMPTY_REPLIES = 3
_WRITTEN_CODE = re.compile(r"```(python|py|bash|sh|shell|json)\b|<tool_call>")


@dataclass(frozen=True)
class Setting:
    """What all sessions of an attempt share."""

    assignment: Assignment
    gateway: Gateway
    policy: Policy
    store: Store
    emit: Emit


class Session:
    def __init__(self, setting: Setting, key: str, name: str) -> None:
        self.setting, self.key = setting, key
        assignment = setting.assignment
        self.model = assignment.model
        self.system = system_prompt(assignment.agent, assignment.limits.cell_timeout, assignment.task.hosts)
        self.messages: list[Message] = []
        self.kernel = Kernel(setting.policy, setting.store, setting.gateway.access.secrets)
        self.has_spoken = self._was_told_to_call = False
        self.tool_calls = 0
        self.emit(SessionStarted(name=name, model=str(self.model)))
        self.emit(Prompt(source="system", text=self.system))

    def emit(self, body: Body) -> None:
        self.setting.emit(self.key, body)

    def tell(self, text: str, source: Literal["task", "harness"] = "harness") -> None:
        self.messages.append(User(text))
        self.emit(Prompt(source=source, text=text))

    async def take_turn(self) -> None:
        """Call the model and run its cells until it replies without calling the tool."""
        empty_replies = 0
        while empty_replies < MAX_EMPTY_REPLIES:
            answer = await self._ask()
            said = answer.message
            is_empty = not (said.text.strip() or said.tool_calls)
            empty_replies = empty_replies + 1 if is_empty else 0
            self.has_spoken |= not is_empty or bool(answer.reasoning)
            if not is_empty:
                self.messages.append(said)
            for call in said.tool_calls:
                await self._use_tool(call)
            if not said.tool_calls and empty_replies < MAX_EMPTY_REPLIES:
                if not (reminder := self._reminder(answer)):
                    return
                self.tell(prompt(reminder))
        if not self.has_spoken:
            raise AttemptError(f"{self.model} sent nothing but empty replies. Check the model and its output cap.")

    def _reminder(self, answer: Answer) -> str | None:
        """The prompt to send if a reply that called no tool is not really the end of the turn."""
        if answer.cut_short:
            return "cut_short"
        if not answer.message.text.strip():
            return "empty_reply"
        # Weak models write their code into the reply, and take it for done. They are told once.
        if _WRITTEN_CODE.search(answer.message.text) and not (self.tool_calls or self._was_told_to_call):
            self._was_told_to_call = True
            return "code_in_reply"
        return None

    async def end(self, outcome: Outcome, reason: str = "") -> None:
        self.emit(SessionEnded(outcome=outcome, reason=reason))
        await self.kernel.close()

    async def _ask(self) -> Answer:
        try:
            return await self.setting.gateway.call(self.key, self.model, Request(self.system, self.messages, [PYTHON]))
        except ContextOverflow as overflow:
            if not self.has_spoken:
                raise AttemptError(f"The first prompt does not fit the model. {overflow}") from None
            raise LimitHit("context", f"The conversation outgrew the model's context. {overflow}") from None

    async def _use_tool(self, call: ToolCall) -> None:
        self.tool_calls += 1
        try:
            cell = read_cell(call)
        except BrokenCall as error:
            result = ToolResult(call_id=call.id, status="error", text=str(error))
        else:
            timeout_seconds = cell.timeout_seconds or self.setting.assignment.limits.cell_timeout
            result = await self.kernel.run(call.id, cell.code, timeout_seconds)
        self.messages.append(ToolOutput(call, result.text, is_error=result.status != "ok"))
        self.emit(result)
