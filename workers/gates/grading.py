"""Judging a stored workspace against a task's gates. It needs no model, so it can be done again at any time."""

import time
from asyncio import to_thread
from dataclasses import dataclass, field

from runs.core.batteries import Task
from runs.core.gates import FileGate, Gate, GateOutcome, PytestGate, TraceGate
from runs.core.traces import Trace
from runs.core.trees import Store, Tree, read_tree
from workers.gates.commands import check_command
from workers.gates.files import check_file
from workers.gates.guard import guarded, hidden_tests
from workers.gates.patterns import SearchTimeout
from workers.gates.pytests import check_tests, missing_target, paths_of
from workers.gates.traces import check_trace
from workers.sandbox.policy import Policy
from workers.sandbox.workspace import restore


@dataclass(frozen=True)
class Grading:
    task: Task
    store: Store
    # Its workspace folder is emptied and filled afresh for each gate that executes.
    policy: Policy
    start: Tree
    workspace: Tree
    trace: Trace = field(default_factory=Trace)

    async def all_gates(self) -> tuple[GateOutcome, ...]:
        return tuple([await self.gate(gate) for gate in self.task.gates])

    async def gate(self, gate: Gate) -> GateOutcome:
        """Raises PassingFault if the sandbox fails."""
        began = time.monotonic()
        try:
            outcome = await self._check(gate)
        except SearchTimeout as error:
            outcome = GateOutcome(gate=gate, status="fail", reason=str(error))
        return outcome.model_copy(update={"seconds": time.monotonic() - began})

    async def _check(self, gate: Gate) -> GateOutcome:
        if isinstance(gate, FileGate):
            return await to_thread(check_file, gate, self.workspace, self.store)
        if isinstance(gate, TraceGate):
            return await to_thread(check_trace, gate, self.trace)
        hidden = read_tree(self.store, self.task.hidden)
        targets = paths_of(gate) if isinstance(gate, PytestGate) else None
        tree = await to_thread(guarded, self.workspace, self.start, hidden, self.store, targets)
        if isinstance(gate, PytestGate) and (missing := missing_target(gate, tree)):
            return missing
        await to_thread(restore, self.store, tree, self.policy.workspace)
        timeout_seconds = gate.timeout or self.task.gate_timeout
        if isinstance(gate, PytestGate):
            return await check_tests(gate, self.policy, timeout_seconds, bool(hidden_tests(hidden, paths_of(gate))))
        return await check_command(gate, self.policy, timeout_seconds)
