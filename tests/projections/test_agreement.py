"""On random logs, `status`, the tables, the headline and the dashboard give the same counts."""

import statistics
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scoreledger.dashboard.page_context import Page, Route
from scoreledger.dashboard.pages.overview import overview
from scoreledger.judge import outcomes
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import episode_report
from scoreledger.projections.selection import Selection
from scoreledger.projections.status import COUNTS, sweep_status
from tests.support.logs import SPEC, Log, graded, started
from tests.support.tables import database_of

# How a try ends: its cause and recorded reward, and what it must contribute.
ENDINGS = {
    "pass": ("completed", 1.0, 1.0),
    "partly": ("completed", 0.5, 0.5),
    "late pass": ("timeout", 1.0, 1.0),
    "crash": ("agent_crash", None, 0.0),
    "ungraded": ("completed", None, None),
    "outage": ("provider", None, None),
    "no sandbox": ("environment", None, None),
}
FATES = [*ENDINGS, "excluded", "retried", "planned", "running", "interrupted", "cancelled"]

plans = st.tuples(
    st.sampled_from(["night", "day"]),
    st.sets(st.sampled_from(["one", "two"]), min_size=1),
    st.dictionaries(st.sampled_from("abc"), st.sampled_from(["v1", "v2"]), min_size=1),
    st.integers(1, 2),
)


class RandomLab(Log):
    def __init__(self):
        super().__init__()
        del self.records[1:]  # its own plan
        self.expected = {}  # by episode: its contribution, unless it is superseded
        self.versions = {}  # by sweep, agent and task

    def plan(self, number, name, agents, tasks, attempts, draw_fate):
        specs = [
            replace(
                SPEC,
                id=f"{agent}{task}{version}{attempt}",
                task=task,
                task_digest=task + version,
                agent=agent,
                attempt=attempt,
                rules=None,
                evidence="reported",
            )
            for agent in sorted(agents)
            for task, version in tasks.items()
            for attempt in range(attempts)
        ]
        self.add(f"sweep.s{number}", ev.SweepPlanned(name, len(specs), RetryPolicy(), Pacing()))
        for spec in specs:
            self.add(f"sweep.s{number}", ev.SweepEpisode(spec))
            self.versions[name, spec.agent, spec.task] = spec.task_digest
        for spec in specs:
            if spec.id not in self.expected:
                self.expected[spec.id] = self._play(f"s{number}", spec, draw_fate())

    def _play(self, sweep, spec, fate):
        chain = f"episode.{spec.id}"
        tries = {"retried": ["outage", "pass"], "excluded": ["pass"], "planned": []}
        contribution = None
        for number, end in enumerate(tries.get(fate, [fate])):
            self.add(chain, replace(started(number, number, spec), sweep=sweep))
            self.add(chain, ev.UsageReported(0, "usage", ev.Usage(10, 1, None, 0.25)))
            if end in ENDINGS:
                cause, reward, contribution = ENDINGS[end]
                rewards = {} if reward is None else {"reward": reward}
                final, scores = outcomes.as_reported(reward, None), outcomes.Scores()
                seal = outcomes.classify(cause, final, scores, None, is_judged=False, rewards={})
                self.add(chain, ev.AgentEnded(0, cause, reward=reward, rewards=rewards))
                self.add(chain, graded(reward, None))
                self.add(chain, ev.EpisodeSealed(*seal))
            elif end != "running":
                self.add(chain, ev.EpisodeInterrupted(0, "stopped"))
        if fate == "cancelled":
            self.add(chain, ev.EpisodeCancelled())
        if fate == "excluded":
            self.add(chain, ev.Exclusion("", "Ana", "a test", True))
        return None if fate == "excluded" else contribution


def mean_of(values):
    known = [value for value in values if value is not None]
    return pytest.approx(statistics.mean(known)) if known else None


@pytest.mark.thorough
@settings(max_examples=25)
@given(st.lists(plans, min_size=1, max_size=4), st.booleans(), st.data())
def test_every_view_of_a_log_gives_the_same_counts(planned, is_live, data):
    lab = RandomLab()
    for number, plan in enumerate(planned):
        lab.plan(number, *plan, lambda: data.draw(st.sampled_from(FATES)))
    database = database_of(lab, is_live=is_live)
    rows = {row["episode_id"]: row for row in database.rows("FROM episodes").records()}
    arms = defaultdict(set)
    for sweep in database.state.sweeps.values():
        for spec in sweep.specs.values():
            if lab.versions[sweep.plan.name, spec.agent, spec.task] == spec.task_digest:
                arms[sweep.plan.name, spec.agent].add(spec.id)
    current = set().union(*arms.values())
    assert {id_: (row["reward"], row["superseded"]) for id_, row in rows.items()} == {
        id_: (reward, False) if id_ in current else (None, True)
        for id_, reward in lab.expected.items()
    }

    page = overview(Page(database, Route("overview")))
    statuses = sweep_status(database.state, is_live=is_live).records()
    for status in (*statuses, *page["sweeps"]):
        counts = Counter(
            rows[id_]["status"] for id_ in database.state.sweeps[status["sweep_id"]].specs
        )
        assert [status[name] for name in COUNTS] == [counts[name] for name in COUNTS]

    # A headline is also listed where it shares only some of its tasks.
    listed = [row for board in page["boards"] for row in board["rows"]]
    listed.sort(key=lambda row: row["episodes"])
    boards = list({row["headline_id"]: row for row in listed}.values())
    tops = headlines(database, Selection()).records()
    for shown in (tops, boards):
        assert sorted((one["sweep"], one["agent"]) for one in shown) == sorted(arms)
        for one in shown:
            members = [rows[id_] for id_ in arms[one["sweep"], one["agent"]]]
            assert [one[key] for key in ("planned", "finished", "scored", "excluded")] == [
                len(members),
                sum(row["status"] == "finished" for row in members),
                sum(row["reward"] is not None for row in members),
                sum(row["excluded"] for row in members),
            ]
            assert (one["tokens"] or 0) == 11 * sum(row["tries"] for row in members)
    for one in tops:
        rewards = (rows[id_]["reward"] for id_ in arms[one["sweep"], one["agent"]])
        assert one["scored_mean"] == mean_of(rewards)
        parts = one["scored"] + one["excluded"] + sum(one["unknown"].values())
        assert parts == one["finished"]

    totals, groups = page["totals"], episode_report(database, Selection()).records()
    counts = Counter(row["status"] for row in rows.values())
    assert [totals[name] for name in COUNTS[:3]] == [counts[name] for name in COUNTS[:3]]
    failed = database.rows("FROM failures WHERE category <> 'cancelled'").values
    assert totals["failed"] == len(failed)
    assert totals["episodes"] == sum(one["episodes"] for one in groups) == len(rows)
    assert sum(one["scored"] for one in groups) == sum(
        row["reward"] is not None for row in rows.values()
    )
    assert (totals["tokens"] or 0) == sum(one["tokens"] or 0 for one in groups)
