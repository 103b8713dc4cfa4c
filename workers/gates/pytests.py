"""Pytest gates. The counts come from pytest's own reports, passed on by a plugin in the sandbox."""

import json
import secrets
import socket
from contextlib import suppress

from runs.core.gates import GateOutcome, PytestGate, Verdict
from runs.core.text import count, last_line
from runs.core.trees import Tree, resolve
from runs.core.values import Count, Frozen, Text
from workers.gates.commands import KEPT_HEAD, KEPT_TAIL
from workers.gates.files import nearest_files
from workers.sandbox.output import Output
from workers.sandbox.policy import Policy
from workers.sandbox.process import Exit, run_command


class Report(Frozen):
    passed: Count
    failed: Count
    errors: Count
    skipped: Count
    # Collected, but never brought to an end.
    unfinished: Count
    first_problem: Text
    tampered: bool

    def summary(self) -> str:
        parts = {"passed": self.passed, "failed": self.failed, "skipped": self.skipped, "not run": self.unfinished}
        words = [f"{number} {word}" for word, number in parts.items() if number or word == "passed"]
        return ", ".join(words + ([count(self.errors, "error")] if self.errors else []))


def paths_of(gate: PytestGate) -> list[str]:
    return [target.partition("::")[0] for target in gate.pytest]


def missing_target(gate: PytestGate, tree: Tree) -> GateOutcome | None:
    for path in paths_of(gate):
        if resolve(tree, path) is None:
            return GateOutcome(gate=gate, status="fail", reason=f"No tests at {path}. {nearest_files((path,), tree)}")
    return None


async def check_tests(gate: PytestGate, policy: Policy, timeout_seconds: float, hidden: bool) -> GateOutcome:
    """With `hidden`, the tests are the battery's and everything else is the code under test."""
    output, seal = Output(KEPT_HEAD, KEPT_TAIL), secrets.token_hex(16)
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        # The plugin takes this off the socket before any of the agent's code runs. A report without it is ignored.
        ours.send(json.dumps({"seal": seal, "hidden": hidden, "targets": gate.pytest}).encode())
        command = [*policy.guest_command("pytest_gate", "-I", "-B", "-u"), str(theirs.fileno())]
        ended = await run_command(policy, command, output, timeout_seconds, [theirs.fileno()])
        messages = _sealed_messages(ours, seal)
    status, reason = _judge(gate, messages, ended, output.text())
    return GateOutcome(gate=gate, status=status, reason=reason, output=output.text())


def _sealed_messages(channel: socket.socket, seal: str) -> list[bytes]:
    channel.setblocking(False)
    messages = []
    with suppress(OSError):
        while message := channel.recv(2**16):
            if message.startswith(seal.encode()):
                messages.append(message[len(seal) :])
    return messages


def _judge(gate: PytestGate, messages: list[bytes], ended: Exit, output: str) -> tuple[Verdict, str]:
    if not messages and ended.code is not None:
        return "error", f"pytest could not start: {last_line(output)}"
    try:
        _, sent = messages
        report = Report.model_validate_json(sent)
    except ValueError:
        return "fail", f"pytest {ended.how} before it had reported."
    if report.tampered:
        return "fail", "The code under test interfered with pytest: a test that must fail did not."
    problem = f": {report.first_problem}" if report.first_problem else "."
    is_red = bool(report.failed or report.errors)
    if gate.expect == "red":
        return (
            ("pass", f"Red as expected, {report.summary()}{problem}")
            if is_red
            else ("fail", f"Not red: {report.summary()}.")
        )
    if is_red or report.unfinished:
        return "fail", f"{report.summary()}{problem}"
    if report.passed < gate.min_passed:
        return "fail", f"{report.summary()}, and at least {gate.min_passed} must pass."
    return "pass", f"{report.summary()}."
