"""What is known about a model beforehand, from the price list that ships with genai-prices."""

from contextlib import suppress
from functools import cache

from genai_prices import Usage, calc_price
from genai_prices.types import PriceCalculation

from runs.core.endpoints import ModelChoice, ModelSettings

# Anthropic requires an output cap, and Ollama's own context size is too small for an agent.
_API_DEFAULTS = {"anthropic": {"max_output_tokens": 16_384}, "ollama": {"context_window": 32_768}}


def with_defaults(model: ModelChoice) -> ModelChoice:
    """Fill in the settings that we would otherwise choose silently, so that the run records them."""
    listing = find_listing(model.url, model.api, model.name)
    listed = {"context_window": listing.model.context_window if listing else None}
    defaults = ModelSettings.model_validate({**listed, **_API_DEFAULTS.get(model.api, {})})
    return model.model_copy(update={"settings": defaults.under(model.settings)})


@cache
def find_listing(url: str, api: str, name: str) -> PriceCalculation | None:
    with suppress(LookupError):
        return calc_price(Usage(input_tokens=1), name, provider_api_url=url)
    # At an unknown address, a closed model can only be the vendor's behind a proxy. An open one may be self-hosted.
    if api in ("openai", "anthropic") and "oss" not in name.lower():
        with suppress(LookupError):
            return calc_price(Usage(input_tokens=1), name, provider_id=api)
    return None
