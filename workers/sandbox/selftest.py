"""Choosing a sandbox tier by trying to get out of each."""

import os
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from runs.core.errors import AttemptError, NoSandbox
from runs.core.text import last_line
from workers.sandbox.output import Output
from workers.sandbox.policy import Policy, Tier, system_paths
from workers.sandbox.process import run_command

TIER_VARIABLE = "TACKROOM_SANDBOX"
TIER_NAMES = ("bubblewrap", "landlock")
# Earlier ABIs cannot stop a process from truncating a file that it may not write.
MIN_LANDLOCK_ABI = 3


async def choose_tier(python: Path, area: Path, data_folder: Path) -> Tier:
    """The best tier that holds. Raises NoSandbox, with each tier's reason, if none does."""
    wanted = os.environ.get(TIER_VARIABLE, "").strip().lower()
    if wanted and wanted not in TIER_NAMES:
        raise NoSandbox(f'{TIER_VARIABLE} is "{wanted}". Set it to {" or ".join(TIER_NAMES)}, or unset it.')
    reasons = []
    for name in [wanted] if wanted else TIER_NAMES:
        try:
            tier = find_tier(name)
            await prove(tier, python, area, data_folder)
        except AttemptError as error:
            reasons.append(f"{name}: {str(error).rstrip('.')}")
        else:
            return tier
    raise NoSandbox(
        f"No sandbox holds here ({'; '.join(reasons)}). "
        "Install bubblewrap, or pass --no-sandbox to let the agent's code run with all your rights."
    )


def require_linux() -> None:
    if sys.platform != "linux":
        raise NoSandbox(
            "Agents and gates run only on Linux, where there is a sandbox. Run Tackroom in a Linux container "
            "(`docker build -f deploy/Dockerfile .` in a clone), or on Windows in WSL 2 (`wsl --install`). "
            "Here, `tackroom up`, importing, comparing and reviewing all work."
        )


def find_tier(name: str) -> Tier:
    if name == "bubblewrap":
        if not shutil.which("bwrap"):
            raise AttemptError("bwrap is not installed")
        return Tier("bubblewrap")
    from workers.sandbox.guest.confine import LANDLOCK_CREATE_RULESET
    from workers.sandbox.guest.system import call

    with suppress(OSError):
        if (abi := call("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)) >= MIN_LANDLOCK_ABI:
            return Tier("landlock", abi)
    raise AttemptError("it needs Linux 6.2 or later with Landlock turned on")


async def prove(tier: Tier, python: Path, area: Path, data_folder: Path) -> None:
    for path in system_paths():
        if Path.home().resolve().is_relative_to(Path(path).resolve()):
            raise AttemptError(f"the home folder is inside {path}, which every sandbox reads")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=area)))
        secrets = [stack.enter_context(tempfile.NamedTemporaryFile(dir=place)).name for place in (folder, data_folder)]
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # A socket's path may hold only about 100 bytes.
        handle = os.open(folder, os.O_PATH)
        stack.callback(os.close, handle)
        stack.enter_context(socket.create_server(f"/proc/self/fd/{handle}/s", family=socket.AF_UNIX))
        policy = Policy(tier, python, folder, folder / "workspace")
        policy.workspace.mkdir()
        # In a PID namespace the low numbers are the sandbox's own, and the worker's may be one of them.
        worker = os.getpid() if tier.name == "landlock" or os.getpid() > 9 else 99
        arguments = [str(server.getsockname()[1]), str(folder / "s"), str(worker), *secrets]
        output = Output(0, 2000)
        ended = await run_command(policy, [*policy.guest_command("probe", "-I"), *arguments], output, 60)
        if ended.code != 0 or not (policy.workspace / "proof").exists():
            raise AttemptError(last_line(output.text()) or f"the self-test {ended.how}")
