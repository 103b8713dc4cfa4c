"""Asking the servers under test, never through a proxy."""

import json
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener


def get_json(url: str, token: str = "") -> Any:
    request = Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
        return json.load(response)
