"""The real settings, on a data folder that is thrown away."""

import atexit
import os
import shutil
import tempfile

os.environ["TACKROOM_HOME"] = _folder = tempfile.mkdtemp(prefix="tackroom-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
_OURS = [f"TACKROOM_{name}" for name in ("URL", "SANDBOX", "STORAGE_URL", "SECRET_KEY", "PROXIES", "LOG_")]
for _name in list(os.environ):
    if _name.startswith(("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "OLLAMA_", "AWS_", *_OURS)):
        del os.environ[_name]

from dashboard.settings import *  # noqa: E402, F403
from dashboard.settings import DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # On disk, since tests of races need the locking that the real file has.
    DATABASES["default"]["TEST"] = {"NAME": f"{_folder}/test.sqlite3"}
