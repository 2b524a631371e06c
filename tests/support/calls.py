"""Calls a model as a local agent would, with the variables that a puppet was given."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.provider import path_of, provider

APIS = ("chat", "responses", "messages", "gemini")
MODELS = {
    **dict.fromkeys(("chat", "responses"), "gpt-4o"),
    "messages": "claude-sonnet-4-5",
    "gemini": "gemini-2.5-flash",
}
_KEY_HEADERS = {"messages": "x-api-key", "gemini": "x-goog-api-key"}


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


def request_for(api, text="Hi", *, stream=False, model=None, **more):
    """Its path and its body."""
    model, turn = model or MODELS[api], [{"role": "user", "content": text}]
    body = {"model": model, "stream": stream, "input" if api == "responses" else "messages": turn}
    if api == "gemini":
        body = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    return path_of(api, model, is_stream=stream), json.dumps(body | more).encode()


class Client:
    def __init__(self, root, key):
        self.root, self.key = root, key

    @classmethod
    def of(cls, env):
        return cls(env["OPENAI_BASE_URL"].removesuffix("/v1"), env["OPENAI_API_KEY"])

    @contextmanager
    def opened(self, path, body, headers, method="POST"):
        url = urlsplit(self.root)
        with closing(http.client.HTTPConnection(url.netloc, timeout=60)) as connection:
            connection.request(method, url.path + path, body, headers)
            with connection.getresponse() as response:
                yield response

    def headers(self, api="chat"):
        name = _KEY_HEADERS.get(api, "Authorization")
        return {name: self.key if api in _KEY_HEADERS else f"Bearer {self.key}"}

    def send(self, path, body=b"{}", headers=None, method="POST"):
        with self.opened(path, body, self.headers() if headers is None else headers, method) as got:
            return Answer(got.status, dict(got.getheaders()), got.read())

    def ask(self, api="chat", *arguments, **named):
        return self.send(*request_for(api, *arguments, **named), self.headers(api))

    def streaming(self, api="chat", **named):
        return self.opened(*request_for(api, stream=True, **named), self.headers(api))


@contextmanager
def agent_with_model(project, *flags, script=None, model="openai/gpt-4o", code=0):
    """Gives the provider, and a client that speaks for an agent while its episode runs."""
    with provider(*filter(None, [script])) as upstream:
        project.env |= upstream.variables
        with project.puppet(project.task(), "--model", model, *flags, code=code) as puppet:
            client = Client.of(puppet.env)
            client.puppet = puppet
            yield upstream, client
