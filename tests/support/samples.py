"""Recordings of other harnesses, which are kept outside the repository."""

import os
from pathlib import Path

SAMPLES = Path(os.environ.get("TACKROOM_SAMPLES") or Path(__file__).resolve().parents[3] / "shared" / "samples")
