"""The built-in agent's work on one task, within its limits."""

import asyncio
from dataclasses import dataclass

from runs.core.events import LimitReached, Outcome
from runs.core.limits import LimitName
from runs.core.values import show_duration
from workers.gateway.budget import LimitHit
from workers.harness.session import Session, Setting
from workers.sandbox.workspace import disk_usage_bytes

ROOT = "main"
MAX_DISK_BYTES = 4 * 2**30
DISK_CHECK_SECONDS = 3


@dataclass(frozen=True)
class Ending:
    limit: LimitName | None = None
    # Set if the provider may be why the work is unfinished. Failing gates then make an error and not a fail.
    doubt: str = ""
    # Added to the reason for a fail, where the gates alone would mislead.
    remark: str = ""


async def run_agent(setting: Setting) -> Ending:
    """When this returns or raises, the sessions have ended and their processes are gone."""
    root = Session(setting, ROOT, ROOT)
    outcome: Outcome = "finished"
    reason = ""
    try:
        await _within_limits(setting, root)
    except LimitHit as hit:
        outcome, reason = "timed-out" if hit.limit == "time" else "failed", str(hit)
        root.emit(LimitReached(limit=hit.limit, message=reason))
        return Ending(hit.limit, _stall(setting) if hit.limit == "time" else "")
    except BaseException as error:
        outcome, reason = "cancelled" if isinstance(error, asyncio.CancelledError) else "failed", str(error)
        raise
    finally:
        await root.end(outcome, reason)
    return Ending(remark="" if root.tool_calls else "The model never called its tool.")


async def _within_limits(setting: Setting, root: Session) -> None:
    timeout_seconds = setting.assignment.limits.timeout
    tasks = [asyncio.create_task(_work(setting, root)), asyncio.create_task(_watch_disk(setting))]
    try:
        async with setting.gateway.budget.clock.limit(timeout_seconds):
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    except TimeoutError:
        raise LimitHit("time", f"The time limit of {show_duration(timeout_seconds)} was reached.") from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def _work(setting: Setting, root: Session) -> None:
    for text in setting.assignment.task.prompts:
        root.tell(text, "task")
        await root.take_turn()


async def _watch_disk(setting: Setting) -> None:
    while True:
        await asyncio.sleep(DISK_CHECK_SECONDS)
        if await asyncio.to_thread(disk_usage_bytes, setting.policy.area) > MAX_DISK_BYTES:
            raise LimitHit("disk", f"The agent's files took more than {MAX_DISK_BYTES // 2**30} GiB of disk.")


def _stall(setting: Setting) -> str:
    silent_seconds = setting.gateway.longest_cut_call_seconds
    if silent_seconds <= setting.assignment.limits.timeout / 2:
        return ""
    return f"One model call went unanswered for {show_duration(silent_seconds)}, more than half the time limit."
