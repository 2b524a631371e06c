"""`audit --replay`, on a stranger's bundle and with the endpoint gone."""

import json
import signal
from math import comb

import pytest
from msgspec.structs import replace

from scoreledger import Lab
from scoreledger.api.replay.sample import Sample
from scoreledger.judge.key import load_key
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from tests.support.bundles import Forgery
from tests.support.processes import until
from tests.support.provider import error
from tests.support.replay_tasks import TASKS, write_task
from tests.support.replays import ANSWER, ASK_JUDGE, SHELL, Publisher, results
from tests.support.sandboxes import needs_bubblewrap

pytestmark = [needs_bubblewrap, pytest.mark.timeout(600)]


@pytest.mark.thorough
def test_rewards_are_reproduced_through_times_names_pids_steps_and_parallel_subagents(project):
    publisher = Publisher(project)
    for name in ("wrong", "names", "process", "steps"):
        publisher.steps(name, TASKS[name])
    # Its subagents start in a random order, and say the same at first.
    publisher.task("both", "ls /opt", "echo 4 > a", test='test "$(cat /app/a /app/b)" = "4\n2"')
    publisher.tasks["other"] = [("", ["ls /opt", "echo 2 > b"])]
    project.write("both/instruction.md", "Do job both part 0.\nDo job other part 0.")
    publisher.run(tasks=["wrong", "names", "process", "steps", "both"])

    auditor = publisher.auditor()
    assert "--replay checks a reported reward" in auditor.cli("audit", "scores.zip", code=3).out
    done = auditor.cli("audit", "scores.zip", "--replay", "--format", "json")
    rows = publisher.by_task(done.rows)
    assert {task: (row["result"], row["recomputed"]) for task, row in rows.items()} == {
        task: ("reproduced", float(task != "wrong")) for task in rows
    }
    assert "reproduced [5/5]" in done.err
    assert "That the replies came from the model is the judge's word" in done.err
    assert "give your own with --task" in done.err


def test_a_false_reward_and_a_solution_put_in_from_outside_are_mismatches(project):
    publisher = Publisher(project)
    publisher.task("forged", "echo 41 > answer", toml="")  # its network is public, and unused
    publisher.task("helped", "true")
    with publisher.model() as model:
        script = model.script

        def helping(call):
            if "job helped" in json.dumps(call.body):
                [work] = project.lab.glob("work/*/work")
                (work / "answer").write_text("42")
            return script(call)

        model.script = helping
        project.cli("sweep", publisher.sweep(concurrency=1))
    assert project.column("SELECT reward FROM episodes") == [0, 1]

    def passing(event):
        if isinstance(body := event.body, ev.AgentEnded):
            return replace(body, reward=1.0, rewards={"reward": 1.0})
        return replace(body, reward=1.0) if isinstance(body, ev.EpisodeGraded) else body

    auditor = publisher.auditor()
    forgery = Forgery(auditor.root / "scores.zip")
    forgery.sign_again(load_key(LabFolder(project.lab)), passing)
    forgery.save(auditor.root / "scores.zip")
    auditor.cli("verify", "scores.zip")
    rows = publisher.by_task(auditor.rows("audit", "scores.zip", "--replay", code=1))
    assert [(row["result"], row["logged"], row["recomputed"]) for row in rows.values()] == [
        ("mismatch", 1, 0)
    ] * 2


@pytest.mark.thorough
def test_edited_tests_and_a_solution_in_the_image_prove_nothing_on_the_auditor_s_tasks(project):
    publisher = Publisher(project)
    publisher.task("edited", "echo 41 > answer", test="true")
    read = ("cat /opt/solution", "echo 42 > answer")
    publisher.task("baked", *read, dockerfile="RUN echo it is 42 > /opt/solution\n")
    # Neither a random number beside it, nor the shape of a date, hides the answer.
    beside = ("echo run $(tr -dc a-z < /dev/urandom | head -c 9) $(cat /opt/note)", read[1])
    publisher.task("beside", *beside, dockerfile="RUN echo is 42 > /opt/note\n")
    dated = ("cat /opt/day", "echo 42 > answer # 1969-07-20")
    publisher.task("dated", *dated, dockerfile="RUN echo 1969-07-20 > /opt/day\n")
    publisher.task("unknown", "echo 42 > answer")
    publisher.run()
    true = "RUN echo no hint > /opt/note; echo 1970-01-01 > /opt/day\n"
    for name in ("edited", "baked", "beside", "dated"):
        own = {"dockerfile": true * (name != "edited"), "folder": f"benchmark/{name}"}
        write_task(publisher.ground, name, [(ANSWER, ())], **own)

    own = ("audit", "scores.zip", "--replay", "--task", project.root / "benchmark")
    report = (auditor := publisher.auditor()).cli(*own, code=1).out
    assert (
        "MISMATCH  in each of 5 replays; the publisher's task differs from yours in tests/test.sh"
        in report
    )
    assert "diverged  the sandbox answered differently before call 1; the publisher's" in report
    assert "\n-it is 42\n+cat: /opt/solution: No such file or directory\n" in report
    assert "diverged:       3 rewards" in report
    assert "\n-1969-07-20\n+1970-01-01\n" in report
    assert "unknown is not among the tasks that --task names" in report
    assert "name your copies" in auditor.error(*own[:-1], "circle-packing")
    assert "add --replay" in auditor.error("audit", "scores.zip", "--sample", "3")


@pytest.mark.thorough
def test_output_that_is_random_or_needs_the_model_s_pauses_is_reproduced_by_a_second_run(project):
    publisher = Publisher(project)
    project.write("chance/environment/word", "tr -dc a-z < /dev/urandom | head -c 9; echo")
    publisher.task(
        "chance",
        "sh /opt/word | tee word | sed s/^/word=/",
        "grep -c {(?<=word=)[a-z]{9}} word && echo 42 > answer",
        dockerfile="COPY word /opt/\n",
    )
    later = "(sleep 0.5; echo 42 > answer) >/dev/null 2>&1 &"
    publisher.task("slow", later, "cat answer")
    publisher.task("unwatched", later.replace("0.5", "1.5"), "true")
    pin = ("shuf -i 100000-999999 -n1 | tee pin | sed s/^/code=/", r"echo {(?<=code=)\d+} > copy")
    publisher.task("copied", *pin, test="cmp -s /app/pin /app/copy")
    publisher.run(think_sec=0.9)
    assert project.column("SELECT reward FROM episodes") == [1] * 4
    assert results(publisher.replayed(code=3)) == {
        **dict.fromkeys(("chance", "slow", "unwatched"), "reproduced"),
        "copied": "diverged",  # and no mismatch, since it saw another code
    }


@pytest.mark.thorough
def test_agents_that_a_limit_or_a_provider_s_errors_held_up_are_reproduced(project):
    publisher = Publisher(project)
    publisher.task("limited", "echo 42 > answer", "true", "rm answer", "rm answer")
    with publisher.model() as model:
        script = model.script
        model.script = lambda call: error(500) if len(model.calls) in (2, 3) else script(call)
        project.cli("sweep", publisher.sweep(budgets=[{"max_tokens": 2000}]))
        model.script = script
        publisher.tasks.clear()
        publisher.task("late", "echo 42 > answer", "sleep 600; rm answer")
        publisher.steps("steps", [("true", ["sleep 600"]), (ANSWER, ["echo 42 > answer"])])
        project.cli("sweep", publisher.sweep(budgets=["4s"]))
    assert project.column("SELECT cause FROM episodes") == ["budget_exhausted", *["timeout"] * 2]
    rows = publisher.replayed()
    assert [(row["result"], row["logged"]) for row in rows.values()] == [("reproduced", 1)] * 3


@pytest.mark.thorough
def test_a_stream_s_step_gets_its_state_from_a_replay_and_a_judged_task_is_replayed_too(project):
    publisher = Publisher(project)
    publisher.task("learn", "echo 42 > $SCORELEDGER_STATE_DIR/note", test="true")
    publisher.ground.task("use")
    project.write("use/instruction.md", "Do job use part 0.")
    publisher.tasks["use"] = [("", [f"{ASK_JUDGE}/submit $(cat $SCORELEDGER_STATE_DIR/note)"])]
    agent = ("--agent", SHELL["import_path"], "--model", SHELL["model_name"])
    with publisher.model():
        project.cli("stream", "s", "learn", "use", *agent, "--env", "bubblewrap")
    rows = publisher.replayed()
    assert [(row["result"], row["logged"]) for row in rows.values()] == [
        ("reproduced", 1),
        ("reproduced", 42),
    ]


@pytest.mark.thorough
def test_a_sample_is_drawn_by_the_auditor_and_an_audit_that_was_stopped_goes_on(project):
    publisher = Publisher(project)
    publisher.task("easy", "echo 42 > answer")
    publisher.run(attempts=4)
    flags = ("audit", "scores.zip", "--replay", "--sample", "3", "--concurrent", "1")
    command = (auditor := publisher.auditor()).start(*flags)
    until(lambda: "[1/3]" in command.err)
    command.send_signal(signal.SIGINT)
    assert "stopped after 1 replay: run this again" in command.finish(130).err

    done = auditor.cli(*flags, code=3)
    assert "continuing an audit that was stopped: 1 replayed" in done.err
    assert command.err.splitlines()[0] in done.err
    assert "3 of 4 scores recomputed" in done.out
    assert "3 of 4 episodes, drawn here at random. If 2 of them (50%) were false" in done.out
    again = Lab(project.lab).audit(replay=True, sample=1, task=project.root / "easy")
    assert (again.outcome, again.matched, again.sample) == ("not proved", 1, (1, 4))


@pytest.mark.parametrize(("size", "of"), [(1, 2), (1, 20), (20, 445), (59, 10_000), (99, 100)])
def test_what_a_sample_would_catch_is_the_hypergeometric_bound(size, of):
    false = Sample(size, of).would_catch
    missed = [comb(of - n, size) / comb(of, size) for n in (false - 1, false)]
    assert missed[0] > 0.05 >= missed[1]
