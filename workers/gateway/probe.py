"""Asking an endpoint whether it is there and takes our key, without spending tokens."""

import httpx2

from runs.core.endpoints import Endpoint
from workers.gateway import anthropic
from workers.gateway.messages import bearer

PROBE_SECONDS = 5
# OpenRouter lists its models to anyone, so that would not test the key.
_PATHS = {"openai": "/models", "openrouter": "/key", "ollama": "/api/tags"}


def endpoint_problem(endpoint: Endpoint, key: str) -> str | None:
    """Words that follow the endpoint's URL."""
    if not (key.isascii() and key.isprintable()):
        return f"cannot be sent {endpoint.key_env}, which has characters that no key has"
    url, headers = endpoint.url + _PATHS.get(endpoint.api, ""), bearer(key)
    if endpoint.api == "anthropic":
        url, headers = f"{endpoint.url.removesuffix('/v1')}/v1/models", anthropic.headers(key)
    try:
        status = httpx2.get(url, headers=headers, timeout=PROBE_SECONDS).status_code
    except httpx2.HTTPError as error:
        return f"cannot be reached: {str(error) or type(error).__name__}"
    if status in (401, 403):
        return f"does not accept {endpoint.key_env}" if key else f"wants a key in {endpoint.key_env or 'a key_env'}"
    # A compatible server need not list its models.
    return None if status < 500 or status == 501 else f"answers HTTP {status}"
