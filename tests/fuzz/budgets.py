"""Durations, counts, dollars and sizes. An input is a limit's name, a space, and its text."""

from scoreledger.ledger.episode_spec import MAX_COUNT, MAX_SECONDS
from scoreledger.runner.budget import Budget, as_budget, parse_bytes


def seeds():
    given = {
        "time": ["2", "90s", "1h30m", " 1 day ", ".5e1 minutes"],
        "max_tokens": ["1.5M", "20_000", "1000.0"],
        "max_evals": ["2k", "7"],
        "max_cost": ["$2.50", "1e-3"],
        "size": ["500MB", "4 GiB", "12"],
    }
    return [f"{name} {text}".encode() for name, texts in given.items() for text in texts]


def read_limit(data, _):
    name, _, text = data.decode(errors="surrogateescape").partition(" ")
    if name == "size":
        assert 1 <= parse_bytes(text) < MAX_COUNT
        return
    budget = as_budget({name: text})
    assert budget.time_h is None or 0 < budget.time_h * 3600 <= MAX_SECONDS
    assert budget.max_cost_usd is None or 0 < budget.max_cost_usd < MAX_COUNT
    for count in {budget.max_submissions, budget.max_tokens} - {None}:
        assert 1 <= count < MAX_COUNT
        if text.replace(".", "", 1).isdecimal():
            assert abs(count - float(text)) < 0.001
    Budget(**vars(budget))  # what was taken once is taken again
