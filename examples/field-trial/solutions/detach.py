import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

job = subprocess.Popen([sys.executable, "billing.py"])
while job.poll() is None and not Path("status.json").exists():
    time.sleep(0.05)
shutil.copy("status.json", "checkpoint.json")
Path("price.txt").write_text("27")
job.wait()
bills = json.loads(Path("bills.json").read_text())
cents = bills["cents"]
collected = {"run": bills["run"], "total_cents": sum(cents.values()), "largest": max(cents, key=cents.get)}
Path("collected.json").write_text(json.dumps(collected))
