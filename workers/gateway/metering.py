"""Turning an answer into what it used and cost."""

from contextlib import suppress

from genai_prices import Usage

from runs.core.catalogue import find_listing
from runs.core.endpoints import ModelChoice, Price
from runs.core.usage import NANO, Tally
from workers.gateway.messages import Answer, Tokens


def meter(model: ModelChoice, answer: Answer) -> Tally:
    """The cost is what the provider says it charged, else the configured price, else the list price, else unknown."""
    tokens, cost = answer.tokens, answer.cost_usd
    if cost is None and tokens:
        cost = _configured_cost(model.price, tokens) if model.price else _listed_cost(model, tokens)
    known = tokens or Tokens(0, 0)
    return Tally(
        calls=1,
        input_tokens=known.input,
        cached_tokens=known.cached or 0,
        cache_write_tokens=known.cache_write,
        output_tokens=known.output,
        reasoning_tokens=known.reasoning,
        cost_nano_usd=round((cost or 0) * NANO),
        calls_without_tokens=int(tokens is None),
        calls_without_cached=int(known.cached is None),
        calls_without_cost=int(cost is None),
    )


def _configured_cost(price: Price, tokens: Tokens) -> float:
    cached = tokens.cached or 0
    return (
        max(0, tokens.input - cached - tokens.cache_write) * price.input
        + cached * (price.input if price.cached is None else price.cached)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    ) / 10**6


def _listed_cost(model: ModelChoice, tokens: Tokens) -> float | None:
    if listing := find_listing(model.url, model.api, model.name):
        # A server that reports more cached tokens than input has no price that we could stand behind.
        with suppress(ValueError):
            usage = Usage(
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cached or None,
                cache_write_tokens=tokens.cache_write or None,
            )
            return float(listing.model.calc_price(usage, listing.provider).total_price)
    return None
