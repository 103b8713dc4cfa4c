set -e
sed -i \
    -e 's/dict(DEFAULTS, retries=retries)/dict(DEFAULTS, retries=retries, skip=list(DEFAULTS["skip"]))/' \
    -e 's/ready\[0\]/min(ready)/' \
    -e 's/^import time$/import uuid/' \
    -e 's|time.time_ns() // 20_000:x|uuid.uuid4().hex|' \
    -e 's/min(2\*\*attempt, cap) \* random.uniform(0.75, 1.25)/min(2**attempt * random.uniform(0.75, 1.25), cap)/' \
    planner.py
