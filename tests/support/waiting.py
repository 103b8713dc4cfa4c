import time

import psutil


def until(condition, seconds=60):
    """The limit is only there so that a broken test ends."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.05)
    return value


def running(marker):
    """Live processes with this word among their arguments."""
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]
