"""Stands in for Prime Agent inside the sandbox. It plays a recording's lines, events and calls in their order."""

import json
import os
import queue
import sys
import threading
import time
import urllib.request
from pathlib import Path

# Longer than the driver waits before it takes an idle tree for finished.
PAUSE_SECONDS = 0.8
AGENT = Path(os.environ["PRIME_AGENT_CODING_AGENT_DIR"])
PROVIDER = json.loads((AGENT / "models.json").read_text())["providers"]["tackroom"]
prompts, state, response_ids, printing = queue.Queue(), {}, {}, threading.Lock()


def say(message):
    with printing:
        print(json.dumps(message), flush=True)


def answer_commands():
    for command in map(json.loads, sys.stdin):
        if command["type"] == "prompt":
            state["isStreaming"] = True
            prompts.put(command["message"])
        say({"id": command["id"], "type": "response", "command": command["type"], "success": True, "data": dict(state)})


def call(step):
    messages = [{"role": "system", "content": step["system"]}, {"role": "user", "content": step["user"]}]
    tools = [{"type": "function", "function": {"name": "ipython"}}] * step["has_tools"]
    body = json.dumps({"model": "strong", "messages": messages, "tools": tools}).encode()
    headers = {"x-session-affinity": step["session"]}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(f"{PROVIDER['baseUrl']}/chat/completions", body, headers)
        ) as r:
            response_ids[step["call"]] = json.load(r)["id"]
    except urllib.error.HTTPError:
        pass


def write(name, text, mode):
    (path := AGENT.parent / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(text)


def play(step, is_rpc):
    if "prompt" in step:
        state["isStreaming"] = False
        assert step["prompt"] == (prompts.get() if is_rpc else sys.stdin.read())
        state["isStreaming"] = True
    elif "append" in step:
        if response_id := step["line"].get("message", {}).get("responseId"):
            step["line"]["message"]["responseId"] = response_ids[response_id]
        write(step["append"], json.dumps(step["line"]) + "\n", "a")
    elif "write" in step:
        write(step["write"], json.dumps(step["content"]), "w")
    elif "call" in step:
        call(step)
    elif "say" in step:
        say(step["say"])
    elif "state" in step:
        state.update({"sessionActions": {}, "isCompacting": False} | step["state"])
    else:
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    listener = threading.Thread(target=answer_commands, daemon=True)
    if is_rpc := sys.argv[-1] == "rpc":
        listener.start()
    for recorded in Path(sys.argv[1]).read_text().splitlines():
        play(json.loads(recorded), is_rpc)
    state["isStreaming"] = False
    if is_rpc:
        listener.join()
