"""Refinement from inside a session. Local entries apply at once, and global ones become proposals."""

from runs.core.errors import AttemptError, BadInput
from runs.core.events import FileEdit, Refined, RefineRefused
from runs.core.text import listing
from workers.gateway.budget import LimitHit
from workers.harness.planner import Planner
from workers.harness.session import Session
from workers.harness.setting import Declined

MAX_PROPOSALS = 20


class Refiner:
    def __init__(self, session: Session) -> None:
        self._session, self._setting = session, session.setting
        self.entries = session.setting.entries
        # The instructions for a refinement that a cell has asked for, and whether it is global.
        self.asked: tuple[str, bool] | None = None
        # A turn's global writes become one proposal.
        self._written: dict[str, FileEdit] = {}
        self._reasons: list[str] = []
        self._proposals = 0

    def ask(self, instructions: str, is_global: bool) -> None:
        self._admit(is_global)
        self.asked = instructions, is_global

    def write(self, edits: list[FileEdit], is_global: bool, why: str = "") -> None:
        self._admit(is_global)
        try:
            self.entries.change(edits, is_global)
        except BadInput as refusal:
            raise Declined(str(refusal)) from None
        if is_global:
            self._written |= {edit.path.lower(): edit for edit in edits}
            self.explain(why)
        else:
            self._session.emit(Refined(by="agent", is_global=False, summary=summary_of(edits), edits=tuple(edits)))

    def explain(self, why: str) -> None:
        self._reasons = [*self._reasons, why][-10:] if why else self._reasons

    async def at_turns_end(self) -> None:
        self.propose_writes()
        if self.asked is None:
            return
        (instructions, is_global), self.asked = self.asked, None
        setting, texts = self._setting, self.entries.proposed if is_global else self.entries.local
        planner = Planner(setting.assignment, setting.gateway, setting.emit, self._session.key)
        try:
            plan = await planner.plan(texts, self._session.context.transcript(), instructions)
            self.entries.change(plan.edits, is_global)
        except (BadInput, AttemptError, LimitHit) as refusal:
            # The work itself is done, and a failed review of it must not change its result.
            self._session.emit(RefineRefused(reason=str(refusal)))
        else:
            self._proposals += is_global
            self._session.emit(plan.model_copy(update={"is_global": is_global}))

    def propose_writes(self) -> None:
        edits, rationale = tuple(self._written.values()), " ".join(self._reasons) or "The agent gave no reason."
        self._written, self._reasons = {}, []
        if edits:
            self._proposals += 1
            self._session.emit(Refined(by="agent", summary=summary_of(edits), rationale=rationale, edits=edits))

    def _admit(self, is_global: bool) -> None:
        if is_global and not self._setting.assignment.takes_proposals:
            raise Declined("The default agent keeps no state, so it takes no global entries. Make this one local.")
        if is_global and self._proposals >= MAX_PROPOSALS:
            raise Declined(f"A session may make {MAX_PROPOSALS} proposals.")


def summary_of(edits: list[FileEdit] | tuple[FileEdit, ...]) -> str:
    return listing(f"{'Delete' if edit.content is None else 'Write'} {edit.path}" for edit in edits)
