"""Each provider's wire format, against responses shaped as its documentation and SDK describe them."""

import json

import pytest

from runs.core.endpoints import ModelChoice, ModelSettings
from runs.core.usage import Tally
from workers.gateway import chat_completions
from workers.gateway.messages import Request, User

SETTINGS = ModelSettings(context_window=9000, max_output_tokens=500, temperature=0, reasoning_effort="low")
CALL = {"id": "c1", "type": "function", "function": {"name": "python", "arguments": '{"code": "6 * 7"}'}}


def use(player, api, name="test"):
    player.endpoint_options, player.model_name = {"api": api}, name
    player.model_settings, player.key = SETTINGS, "sk-test-0123456789"


def completion(usage, **message):
    return {"choices": [{"message": message or {"content": "Done."}, "finish_reason": "stop"}], "usage": usage}


async def test_openai_usage_includes_cache_and_reasoning_and_is_priced_from_the_list(player):
    use(player, "openai", "gpt-4o-mini")
    details = {"prompt_tokens_details": {"cached_tokens": 600}, "completion_tokens_details": {"reasoning_tokens": 30}}
    player.endpoint.answers(
        200, completion({"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050, **details})
    )
    played = await player.play()
    # 400 fresh at $0.15, 600 cached at $0.075 and 50 out at $0.60, each for a million.
    counts = {"input_tokens": 1000, "cached_tokens": 600, "output_tokens": 50, "reasoning_tokens": 30}
    assert played.usage == Tally(calls=1, cost_nano_usd=135_000, **counts)
    sent = player.endpoint.requests[0]
    assert (sent["path"], sent["headers"]["authorization"]) == ("/v1/chat/completions", f"Bearer {player.key}")
    assert (sent["max_tokens"], sent["temperature"], sent["reasoning_effort"]) == (500, 0, "low")
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["python"]


def test_openai_itself_is_sent_the_output_cap_under_its_current_name():
    model = ModelChoice(endpoint="openai", name="o3", url="https://api.openai.com/v1", api="openai", settings=SETTINGS)
    body = chat_completions.encode(model, Request("system", [User("hi")]), "key").body
    assert body["max_completion_tokens"] == 500 and "max_tokens" not in body


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}, (9, 4, 2)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": None}, (9, None, 2)),
        (
            {
                "prompt_tokens": 9,
                "completion_tokens": 2,
                "total_tokens": 16,
                "completion_tokens_details": {"reasoning_tokens": 5},
            },
            (9, None, 7),
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (None, None, None)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 50}}, (59, 50, 2)),
        (None, (None, None, None)),
    ],
)
async def test_compatible_servers_report_usage_in_their_own_ways(player, usage, expected):
    player.model_name = "gpt-oss-20b"
    player.endpoint.answers(200, completion(usage))
    used = (await player.play()).usage
    assert (used.input, used.cached, used.output, used.cost_usd) == (*expected, None)


async def test_openrouter_gets_cache_marks_and_its_reasoning_back_and_its_charge_is_the_cost(player):
    use(player, "openrouter", "anthropic/claude-sonnet-4.5")
    usage, signed = (
        {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.25},
        [{"type": "reasoning.encrypted", "data": "x"}],
    )
    player.endpoint.answers(200, completion(usage, tool_calls=[CALL], reasoning="Hm.", reasoning_details=signed))
    player.endpoint.answers(200, completion(usage | {"is_byok": True, "cost_details": {"upstream_inference_cost": 1}}))
    played = await player.play()
    sent = player.endpoint.requests[1]
    system, _, assistant, result = sent["messages"]
    assert system["content"][0]["cache_control"] == result["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert (assistant["reasoning_details"], sent["reasoning"]) == (signed, {"effort": "low"})
    assert (played.usage.cost_usd, played.of("reply")[0].reasoning) == (1.5, "Hm.")


async def test_anthropic_input_gains_its_cache_tokens_and_thinking_goes_back_unchanged(player):
    use(player, "anthropic", "claude-sonnet-4-5")
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    uses = [
        {"type": "tool_use", "id": key, "name": "python", "input": {"code": code}}
        for key, code in (("a", "1"), ("b", "x"))
    ]
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 10,
    }
    player.endpoint.answers(200, {"content": [thinking, {"type": "text", "text": ""}, *uses], "usage": usage})
    player.endpoint.answers(200, {"content": [{"type": "text", "text": "Done."}], "usage": usage})
    played = await player.play()
    # 100 at $3, 1000 read at $0.30, 200 written at $3.75 and 10 out at $15, each for a million.
    assert played.of("reply")[0].usage.as_json() == {"input": 1300, "cached": 1000, "output": 10, "cost_usd": 0.0015}
    sent = player.endpoint.requests[1]
    task, assistant, results = sent["messages"]
    assert (sent["path"], sent["headers"]["x-api-key"], sent["max_tokens"]) == ("/v1/messages", player.key, 500)
    assert (assistant["content"], sent["output_config"]) == ([thinking, *uses], {"effort": "low"})
    assert [(block["tool_use_id"], block["is_error"]) for block in results["content"]] == [("a", False), ("b", True)]
    assert "cache_control" in sent["system"][0] and "cache_control" in results["content"][1]
    assert "cache_control" not in json.dumps(task)


async def test_ollama_is_told_the_context_size_and_not_to_cut_the_prompt(player):
    use(player, "ollama", "library/qwen3:8b")
    call = {"function": {"name": "python", "arguments": {"code": "6 * 7"}}}
    counts = {"done": True, "prompt_eval_count": 80, "eval_count": 7}
    player.endpoint.answers(200, {"message": {"content": "", "tool_calls": [call]}, **counts})
    player.endpoint.answers(200, {"message": {"content": "Done."}, **counts})
    played = await player.play()
    sent = player.endpoint.requests[1]
    assert (sent["model"], sent["stream"], sent["truncate"], sent["think"]) == ("library/qwen3:8b", False, False, "low")
    assert sent["options"] == {"num_ctx": 9000, "num_predict": 500, "temperature": 0}
    assert (sent["messages"][2]["tool_calls"][0]["function"], sent["messages"][3]["content"]) == (
        call["function"],
        "42\n",
    )
    assert played.usage.as_json() == {"input": 160, "cached": None, "output": 14, "cost_usd": None}
