"""What the fold lets an imported episode do, and no other."""

import pytest
from msgspec.structs import replace

from scoreledger.errors import VerificationError
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing, RetryPolicy
from scoreledger.ledger.fold.lab import LabState

NAMES = dict.fromkeys(("task", "task_digest", "agent", "agent_digest", "agent_ref", "executor"), "")
SPEC = EpisodeSpec(id="e", limits=Limits(0), isolation="none", evidence="imported", **NAMES)
JUDGED, LATER = replace(SPEC, evidence="judged"), replace(SPEC, task_digest="known now")


def plan(sweep, spec):
    header = ev.SweepPlanned(sweep, 1, RetryPolicy(), Pacing())
    return [(f"sweep.{sweep}", header), (f"sweep.{sweep}", ev.SweepEpisode(spec))]


def source(has_result):
    return "episode.e", ev.EpisodeImported(tool="harbor", trial="t", has_result=has_result)


START = (
    "episode.e",
    ev.EpisodeStarted(
        sweep="a", try_number=0, epoch=0, token_hash="", retry=RetryPolicy(), spec=SPEC
    ),
)
STARTED = [*plan("a", SPEC), source(True), START]


@pytest.mark.parametrize(
    ("events", "rule"),
    [
        ([*plan("a", JUDGED), source(True)], "another kind of evidence"),
        ([*plan("a", SPEC), source(False), START], "without a result has no try"),
        ([*STARTED, source(True)], "comes before the try"),
        ([*STARTED, *plan("b", LATER)], "an id stands for one episode"),
        ([*plan("a", SPEC), *plan("b", JUDGED)], "an id stands for one episode"),
        ([*plan("a", JUDGED), *plan("b", SPEC)], "an id stands for one episode"),
        ([*STARTED, ("episode.e", ev.Trace(0, "1", 1, 1, "ref"))], "numbered in order"),
    ],
)
def test_the_last_event_breaks_a_rule(events, rule):
    state = LabState()
    *allowed, last = (ev.Event(chain, 0, body.TYPE, 0, "", body, {}) for chain, body in events)
    for event in allowed:
        state.apply(event)
    with pytest.raises(VerificationError, match=rule):
        state.apply(last)
