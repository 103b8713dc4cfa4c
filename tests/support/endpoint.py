import json
import textwrap

from workers.scripted import Part, Script, ScriptedEndpoint, Step


class Endpoint(ScriptedEndpoint):
    """The scripted model, keeping what it was asked. `upcoming` holds responses that go before the script's."""

    def __init__(self):
        super().__init__(Script().next_step)
        self.requests, self.upcoming, self.parts = [], [], []

    def script(self, when, *steps):
        """A plain string is a cell."""
        played = [Step(code=textwrap.dedent(s).strip()) if isinstance(s, str) else s for s in steps]
        self.parts.append(Part(when=when, step=tuple(played)))
        self.next_step = Script(part=tuple(self.parts)).next_step

    def respond(self, path, headers, request):
        self.requests.append({"path": path, "headers": headers, **request})
        response = self.upcoming.pop(0) if self.upcoming else None
        if callable(response):
            response = response(request)
        return response or super().respond(path, headers, request)

    def says(self, message, finish_reason="stop"):
        self.upcoming.append(lambda request: self.completion(request, {"role": "assistant", **message}, finish_reason))

    def answers(self, status, body, headers=None, times=1):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.upcoming += [(status, headers or {}, content)] * times

    def tool_outputs(self):
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]

    def usage(self):
        return {name: self.served[name] for name in ("input", "cached", "output")}
