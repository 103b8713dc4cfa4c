"""Run gates: a shell command, its exit status and its output."""

import re
import shlex
from asyncio import to_thread

from runs.core.gates import GateOutcome, RunGate, Verdict
from runs.core.text import last_line, shorten
from workers.gates.patterns import MAX_SEARCHED_BYTES, found
from workers.sandbox.output import Output
from workers.sandbox.policy import Policy
from workers.sandbox.process import run_command, shell

KEPT_HEAD, KEPT_TAIL = 16_000, 48_000
NOT_FOUND = 127
# The shell reports this itself, with the script's line, only for a program that the gate names directly.
_NOT_FOUND_LINE = re.compile(r"^/bin/bash: line \d+: ([^\s/]+): command not found$", re.MULTILINE)


async def check_command(gate: RunGate, policy: Policy, timeout_seconds: float) -> GateOutcome:
    output = Output(MAX_SEARCHED_BYTES // 2, MAX_SEARCHED_BYTES // 2) if gate.matches else Output(KEPT_HEAD, KEPT_TAIL)
    ended = await run_command(policy, shell(gate.run), output, timeout_seconds)
    text = output.text().replace("\r\n", "\n")

    def outcome(status: Verdict, reason: str) -> GateOutcome:
        return GateOutcome(gate=gate, status=status, reason=reason, output=shorten(text, KEPT_HEAD, KEPT_TAIL + 100))

    if gate.exit != NOT_FOUND and (program := _missing_program(gate.run, text, policy)):
        return outcome("error", f'The gate could not start: the sandbox has no program "{program}".')
    if ended.code != gate.exit:
        wanted = f", not {gate.exit}" if gate.exit and ended.code is not None else ""
        return outcome("fail", f"The command {ended.how}{wanted}" + (f": {last_line(text)}" if text.strip() else "."))
    if gate.matches and not await to_thread(found, gate.matches, text):
        return outcome("fail", f"The output does not match {gate.matches}. It ends: {last_line(text) or '(no output)'}")
    return outcome("pass", f"The command {ended.how}" + (f" and matched {gate.matches}." if gate.matches else "."))


def _missing_program(command: str, output: str, policy: Policy) -> str | None:
    """A program that the gate itself needs and the machine lacks.

    The agent's code could print the shell's message to turn its fail into an error, so the output alone decides
    nothing. A gate that extends PATH is looking for something that the agent was to make.
    """
    reported = set(_NOT_FOUND_LINE.findall(output))
    if not reported or re.search(r"\bPATH=|\bactivate\b", command):
        return None
    absent = (name for name in _programs(command) if name in reported and not _is_available(name, policy))
    return next(absent, None)


def _programs(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    programs, expected = [], True
    try:
        for word in lexer:
            if not word.strip("();|&\n") or (expected and word in _LEAD_INS):
                expected = True
            elif expected and "=" not in word:
                programs.append(word)
                expected = False
    except ValueError:
        # A here-document with an odd quote. What came before it is enough.
        pass
    return programs


_LEAD_INS = frozenset({"!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "exec", "command"})
_SHELL_WORDS = """
    . : [[ } alias break case cd continue declare done esac eval exit export fi for function getopts hash let local
    mapfile popd pushd read readarray readonly return set shift shopt source trap type ulimit umask unset wait
"""


def _is_available(name: str, policy: Policy) -> bool:
    return name in _SHELL_WORDS.split() or policy.finds(name)
