"""Work that is done by the clock. It runs beside every web server and worker, and does not depend on the broker."""

import logging
import threading

from runs.services.sweeper import sweep
from workers.database import OUTAGES, using_database

SWEEP_SECONDS = 1
logger = logging.getLogger(__name__)


def start_scheduler(stopped: threading.Event) -> None:
    threading.Thread(target=_keep_time, args=(stopped,), name="scheduler", daemon=True).start()


def _keep_time(stopped: threading.Event) -> None:
    while not stopped.is_set():
        try:
            using_database(sweep)
        except OUTAGES as error:
            logger.warning("The sweep could not reach the database: %s", error)
        except Exception:
            logger.exception("The sweep failed")
        stopped.wait(SWEEP_SECONDS)
