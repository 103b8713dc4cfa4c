"""One attempt at one task, from fixture to verdict. It knows nothing of the database."""

import asyncio
import logging
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from runs.core.attempts import Assignment, AttemptResult
from runs.core.errors import AttemptError, NoSandbox, PassingFault, RunFault, Unreachable
from runs.core.events import Emit, Notice
from runs.core.gates import judge
from runs.core.text import count
from runs.core.trees import Store, Tree, put_tree
from workers.gates.grading import Grading
from workers.gateway.access import Access
from workers.gateway.budget import Budget
from workers.gateway.gateway import Gateway, SharedSlot
from workers.harness.agent import ROOT, Ending, run_agent
from workers.harness.session import Setting
from workers.sandbox.areas import area_in
from workers.sandbox.policy import Policy
from workers.sandbox.workspace import WorkspaceTooLarge, capture
from workers.workbench import Workbench, lay_out

logger = logging.getLogger(__name__)


@dataclass
class Attempt:
    assignment: Assignment
    bench: Workbench
    access: Access
    store: Store
    shared_slot: SharedSlot
    emit: Emit
    result: AttemptResult = field(default_factory=AttemptResult)

    async def run(self) -> AttemptResult:
        """Every failure becomes the result. Only cancellation is raised."""
        result = self.result
        try:
            with area_in(self.bench.work_folder) as area:
                await self._carry_out(area)
        except WorkspaceTooLarge as error:
            result.status, result.reason, result.limit = "fail", str(error), "disk"
        except AttemptError as error:
            result.status, result.reason = "error", str(error)
            if isinstance(error, NoSandbox):
                result.reason = f"Worker {self.access.worker} refused the run. {error}"
            if isinstance(error, RunFault):
                result.follow_up = "stop-run"
            elif isinstance(error, PassingFault):
                result.follow_up = "retry-if-ever-reached" if isinstance(error, Unreachable) else "retry"
        except Exception as error:
            logger.exception("The attempt at task %s broke down", self.assignment.task.id)
            result.status, result.follow_up = "error", "retry"
            result.reason = f"Worker {self.access.worker} failed: {type(error).__name__}: {error}"
        return result

    async def _carry_out(self, area: Path) -> None:
        task, result = self.assignment.task, self.result
        self.access.endpoint_for(self.assignment.model)
        policy = await self.bench.policy(task, area, self.assignment.limits.max_memory_mb, self.assignment.sandboxed)
        result.sandbox = policy.tier.name
        start = await lay_out(task, self.store, policy)
        result.start_tree = put_tree(self.store, start)
        try:
            ending = await self._run_agent(policy)
        except BaseException:
            # What the agent left is worth reading, however the attempt ended.
            with suppress(WorkspaceTooLarge, OSError):
                await self._store_workspace(policy)
            raise
        result.limit = ending.limit
        workspace = await self._store_workspace(policy)
        self.emit(ROOT, Notice(text=f"Running {count(len(task.gates), 'gate')}."))
        # The gates' copy has the path that the agent's workspace had, in case the agent wrote it into a file.
        result.gates = await Grading(task, self.store, policy, start, workspace).all_gates()
        result.status, result.reason = judge(result.gates)
        if result.status == "fail" and ending.doubt:
            raise AttemptError(ending.doubt)
        if result.status == "fail" and ending.remark:
            result.reason = f"{ending.remark} {result.reason}"

    async def _run_agent(self, policy: Policy) -> Ending:
        budget = Budget(self.assignment.limits)
        try:
            async with aclosing(Gateway(self.access, budget, self.shared_slot, self.emit)) as gateway:
                return await run_agent(Setting(self.assignment, gateway, policy, self.store, self.emit))
        finally:
            self.result.agent_seconds, self.result.wait_seconds = budget.clock.seconds, budget.clock.waited_seconds

    async def _store_workspace(self, policy: Policy) -> Tree:
        tree = await asyncio.to_thread(capture, self.store, policy.workspace)
        self.result.final_tree = put_tree(self.store, tree)
        return tree
