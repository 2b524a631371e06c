"""Arms in `compare`, in reports and on the score card."""

import json
from dataclasses import dataclass
from hashlib import sha256

import msgspec
import pytest
from typer.testing import CliRunner

from scoreledger import Lab
from scoreledger.api.reports import report
from scoreledger.api.score_card import score_card
from scoreledger.cli.app import app
from scoreledger.cli.render.score_card import print_score_card
from scoreledger.lab.reader import Source
from tests.support.made_up_lab import Facts, MadeUpLab
from tests.support.sandboxes import Ground, needs_bubblewrap


@dataclass
class Prompted(Facts):
    prompt: str = ""

    @property
    def id(self):
        return sha256(f"{super().id}{self.prompt}".encode()).hexdigest()[:32]

    def spec(self):
        digest = sha256(self.prompt.encode()).hexdigest()
        return msgspec.structs.replace(super().spec(), agent_digest=digest)


def arm(prompt, scores, tokens=100, agent="steady", **tags):
    spent = [(tokens, tokens / 1000)]
    return [
        Prompted(task, agent, [(1, score)], attempt=n, tags=tags, usage=spent, prompt=prompt)
        for task, own in scores.items()
        for n, score in enumerate(own)
    ]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    low = {"a task": [0, 0, 0, 1], "b": [0, 0, 1, 0], "big": [500, 510, 520, 505]}
    high = {"a task": [1, 1, 1, 1], "b": [1, 1, 1, 1], "big": [600, 610, 620, 605]}
    made, short = MadeUpLab(), arm("brief", low, arm="short")
    made.sweep("prompts", [*short, *arm("first draft", low, arm="long")])
    made.sweep("prompts", [*short, *arm("second draft", high, 300, arm="long")])
    twins = [*arm("x", {"c": [1, 2, 3]}, arm="one"), *arm("x", {"c": [2, 3, 4, 9]}, arm="two")]
    twins[-1].excluded = True
    made.sweep("twins", twins)
    efforts = (arm(how, {"c": [1, 2]}, agent="other", effort=how) for how in ("low", "high"))
    made.sweep("tagged", [one for own in efforts for one in own])
    made.store(path := tmp_path_factory.mktemp("arms") / "lab")
    (path / "projections").mkdir(exist_ok=True)
    (path / "projections/thrift.sql").write_text(
        "SELECT episode_id, 1e3 / used_n_total_tokens AS per_k, task FROM episodes"
    )
    return path


def run(lab, line, code=0):
    done = CliRunner().invoke(app, [*line.split(), "--lab", str(lab)])
    assert done.exit_code == code, (done.output, done.exception)
    return done


def test_an_arms_name_means_its_latest_version_and_scales_are_kept_apart(lab):
    done = run(lab, "compare short long")
    assert "B is better than A: on these 3 tasks, whose scales differ, B wins 3" in done.stdout
    assert "A 0.25, B 1, B minus A 0.75" in done.stdout
    assert "A 508.8, B 608.8, B minus A 100" in done.stdout
    assert "A $0.10, B $0.30, B minus A $0.20" in done.stdout
    assert "long means the arm as it was last run, without 12 episodes" in done.stderr
    [row] = json.loads(run(lab, "compare short long,arm_version=1 --format json").stdout)
    assert (row["verdict"], row["ties"], row["tokens_difference"]) == ("undecided", 3, 0)
    assert f"about {row['more_runs']} more runs" in row["verdict_reason"]


def test_one_task_has_an_interval_and_a_sweep_goes_by_the_start_of_its_id(lab):
    twins = Lab(lab).status().set_index("sweep").sweep_id["twins"][:8]
    [row] = Lab(lab).compare(f"{twins},one", "two").summary.to_dict("records")
    assert row["low"] == row["verdict_low"] < row["difference"] == 1 < row["high"]


def test_a_column_of_a_projection(lab):
    found = run(lab, "compare short long --on thrift.per_k").stdout
    assert "B is lower than A: on these 3 tasks, B minus A is -6.667" in found


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("shrt long", "did you mean 'short'"),
        ("prompts long", "choose one, as in prompts,arm=long"),
        ("short long --on per_k", "TABLE.COLUMN"),
        ("short long --on thrift.per_kk", "did you mean 'per_k'"),
        ("short long --on thrift.task", "does not hold numbers"),
        ("short long --on events.seq", "several rows for one episode"),
        ("short long --on thrift.per_k --fail-if-worse", "drop --on"),
    ],
)
def test_what_is_refused(lab, line, words):
    done = CliRunner().invoke(app, ["compare", *line.split(), "--lab", str(lab)])
    assert words in f"{done.exception} {done.output}"


def test_reports_call_arms_by_name_and_average_no_scales_together(lab):
    printed = run(lab, "report --kind headline --fail-under 0.5", 1).stdout
    titles = [line.split()[1] for line in printed.splitlines() if line.endswith("sandbox)")]
    arms = ["long", "long", "short"], ["effort=high", "effort=low"], ["one", "two"]
    assert sorted(one.partition("@")[2] for one in titles) == sorted(n for own in arms for n in own)
    assert "steady@long v2 (judged, no sandbox) on big has a mean of 608.75" in printed
    assert (
        "failed: prompts: steady@short (judged, no sandbox) on a task, b has a mean of 0.25"
        in printed
    )
    assert "mean on a task, b  2 of 8 (25.0%)" in printed
    groups = json.loads(run(lab, "report --sweep twins --by arm --format json").stdout)
    assert [(one["arm"], one["mean"]) for one in groups] == [("one", 2), ("two", 3)]


def test_the_score_card_has_the_comparisons_and_why_an_episode_is_excluded(lab, capsys):
    found = report(str(lab), None, (), (), reward=None, as_of=None, warn=print)
    print_score_card(score_card(Source.at(str(lab)), found), ())
    card = capsys.readouterr().out
    assert "## prompts: long against short\n\nB is better than A" in card
    assert "## twins: two against one\n\nToo few runs to tell" in card
    assert "## tagged: other · effort=high against other · effort=low" in card
    assert "| steady · two | c | 9 | Ana | a test |" in card


@needs_bubblewrap
@pytest.mark.thorough
def test_a_mixed_suite_takes_one_file_and_one_comparison_even_after_a_test_is_fixed(project):
    ground = Ground(project)
    script = ground.agent("""
        import contextlib
        with contextlib.suppress(Exception):
            submit(int(os.environ["SCORE"]))
    """)
    arms = [script | {"arm": name, "env": {"SCORE": n}} for name, n in (("a", "20"), ("b", "30"))]
    file = ground.sweep([ground.task(), "plain"], arms)
    for reward in (0, 1):
        ground.plain_task("plain", f"echo {reward} > /logs/verifier/reward.txt")
        project.cli("sweep", file)

    found = Lab(project.lab).compare("a", "b")
    [row] = found.summary.to_dict("records")
    assert (row["wins"], row["ties"], row["scales"], row["difference"]) == (1, 1, 2, None)
    assert found.notes == ["the evidence is mixed: 1 judged task, 1 reported task"]
    headlines = project.rows("report", "--kind", "headline")
    assert [(one["arm"], one["evidence"], one["scored_mean"]) for one in headlines] == [
        (name, "judged+reported", None) for name in "ab"
    ]
    assert [[scale["mean"] for scale in one["scales"]] for one in headlines] == [[1, 20], [1, 30]]
