"""What a call costs, against a local endpoint that speaks Anthropic's protocol."""

import json

import pytest

from tests.support.endpoint import JsonHandler, endpoint
from tests.support.sandboxes import Ground, needs_bubblewrap

USAGE = {"input_tokens": 100, "cache_read_input_tokens": 50_000}
USAGE |= {"cache_creation_input_tokens": 10_000, "output_tokens": 1}
PRICES = {"input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6}
PRICES |= {"cache_read_input_token_cost": 0.3e-6}


class Claude(JsonHandler):
    def do_POST(self):
        message = {"id": "m", "role": "assistant", "model": self.read_request()["model"]}
        events = [
            {"type": "message_start", "message": message | {"content": [], "usage": USAGE}},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": ""},
            },
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": "Hi"},
            },
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"output_tokens": 1000},
            },
            {"type": "message_stop"},
        ]
        lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self.answer(200, "text/event-stream", "".join(lines))


@needs_bubblewrap
@pytest.mark.thorough
def test_a_write_to_the_cache_has_its_own_price(project):
    task = Ground(project).plain_task("any", "echo 1 > /logs/verifier/reward.txt")
    prices = {
        "listed": {},
        "given": PRICES,
        "all-given": PRICES | {"cache_creation_input_token_cost": 6e-6},
        "free": dict.fromkeys(PRICES, 0),
    }
    with endpoint(Claude) as url:
        steady = {"import_path": "scoreledger:SteadyAgent", "max_steps": 1}
        steady |= {"model_name": "anthropic/claude-sonnet-4-5", "base_url": url.removesuffix("/v1")}
        agents = [steady | {"name": name, "model_info": given} for name, given in prices.items()]
        project.cli("sweep", Ground(project).sweep([task], agents))
    costs = {name: one["used_cost_usd"] for name, one in Ground(project).episodes().items()}
    assert costs == pytest.approx(
        {"listed": 0.0678, "given": 0.0678, "all-given": 0.0903, "free": 0}
    )
