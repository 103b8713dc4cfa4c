import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from tests.support.files import WRITE_DONE
from workers.gateway import gateway
from workers.gateway.faults import fault_in


@pytest.fixture(autouse=True)
def _short_back_off(monkeypatch):
    monkeypatch.setattr(gateway, "FIRST_BACKOFF_SECONDS", 0.001)


def error(message, **fields):
    return {"error": {"message": message, **fields}}


async def test_passing_faults_are_retried_and_the_totals_equal_what_was_served(player):
    player.endpoint.answers(500, error("oops"))
    player.endpoint.answers(429, error("slow down"), times=6)
    player.endpoint.answers(200, b"<html>not json")
    player.endpoint.answers(200, {"choices": []})
    player.endpoint.answers(200, error("upstream", code=502))
    played = await player.play(WRITE_DONE)
    assert (played.result.status, len(played.of("call-failed"))) == ("pass", 10)
    assert played.usage.as_json() == {**player.endpoint.usage(), "cost_usd": None}


async def test_a_call_that_is_never_answered_is_tried_again_in_the_providers_time(player):
    player.endpoint_options = {"timeout": 2}
    player.endpoint.upcoming += [lambda request: time.sleep(4)] * 2
    played = await player.play(WRITE_DONE, keys='timeout = "3.5s"')
    assert (played.result.status, played.result.limit, played.usage.cut_calls) == ("pass", None, 2)


@pytest.mark.parametrize(
    ("status", "body", "calls", "follow_up", "reason"),
    [
        (503, error("down"), 5, "retry", "HTTP 503: down"),
        (400, error("temperature is not supported"), 1, None, "temperature is not supported"),
        (403, error("Your input was flagged"), 1, None, "flagged"),
        (401, error("Incorrect API key sk-te***89"), 1, "stop-run", "Worker tester has a key in LOCAL_KEY that"),
        (429, error("quota", code="insufficient_quota"), 1, "stop-run", "its account"),
        (404, error("The model does not exist"), 1, "stop-run", "Check the model's name"),
        (400, error("prompt is too long: 9 tokens > 8 maximum"), 1, None, "The first prompt does not fit"),
    ],
)
async def test_a_providers_refusal_is_an_error_with_the_right_follow_up(player, status, body, calls, follow_up, reason):
    player.key = "sk-test-0123456789"
    player.endpoint.answers(status, body, times=10)
    result = (await player.play()).result
    assert (result.status, result.follow_up, len(player.endpoint.requests)) == ("error", follow_up, calls)
    assert reason in result.reason and "sk-te" not in result.reason


async def test_a_retry_after_past_the_wait_cap_ends_in_error_at_once(player):
    player.endpoint.answers(429, error("come back tomorrow"), {"Retry-After": "86400"})
    result = (await player.play()).result
    assert (result.status, result.follow_up, len(player.endpoint.requests)) == ("error", None, 1)


async def test_a_key_that_the_provider_echoes_reaches_neither_sandbox_nor_events(player):
    player.key = "sk-test-0123456789"
    player.endpoint.answers(500, error(f"bad header Bearer {player.key}"))
    played = await player.play(f"open('done.txt', 'w').write('{player.key}')")
    assert played.file("done.txt") == "[secret]" and player.key not in repr(played.trace.events)


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (400, '{"error": {"message": "too big", "code": "context_length_exceeded"}}'),
        (400, "This model's maximum context length is 8192 tokens"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "request (5000 tokens) exceeds the available context size (4096 tokens)"),
        (500, "the input length exceeds the context length"),
        (413, ""),
    ],
)
def test_each_providers_context_overflow_is_recognised(status, text):
    assert fault_in(status, {}, text, None).kind == "overflow"


def test_retry_after_is_read_in_all_its_forms():
    def delay(headers):
        return fault_in(429, headers, "", None).retry_after

    assert (delay({"retry-after": "3"}), delay({"retry-after-ms": "250", "retry-after": "1"})) == (3, 0.25)
    assert delay({"retry-after": "soon"}) is delay({"retry-after": "-1"}) is delay({}) is None
    assert 3000 < delay({"retry-after": format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)}) <= 3600
