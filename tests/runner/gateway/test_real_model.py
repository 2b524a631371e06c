"""A real model on llama.cpp's server, over each API that it offers."""

import re
from urllib.request import urlopen

import pytest

from tests.support.calls import Client
from tests.support.real_model import llama_server

_LENGTHS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}


@pytest.fixture
def server():
    with llama_server("--metrics") as url:
        yield url


def test_the_log_has_the_counts_of_the_server_s_own_metrics(project, server):
    project.env["OPENAI_BASE_URL"] = f"{server}/v1"
    with project.puppet(project.task(), "--model", "openai/local", "--max-tokens", "1m") as puppet:
        for api, length in _LENGTHS.items():
            for is_stream in (False, True):
                question = f"Name three colours, by way of {api}."
                answer = Client.of(puppet.env).ask(api, question, stream=is_stream, **{length: 24})
                assert answer.status == 200, answer.body
    with urlopen(f"{server}/metrics") as metrics:
        counted = dict(re.findall(r"(?m)^llamacpp:(\w+) (\d+)$", metrics.read().decode()))
    episode = project.episode()
    assert (episode["model_calls"], episode["unmetered_calls"]) == (6, 0)
    assert episode["used_n_output_tokens"] == int(counted["tokens_predicted_total"])
    fresh = episode["used_n_input_tokens"] - episode["used_n_cache_tokens"]
    assert fresh == int(counted["prompt_tokens_total"])
    assert episode["used_n_cache_tokens"] > 0
