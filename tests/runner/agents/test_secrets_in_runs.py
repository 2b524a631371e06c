"""Secrets of every shape, planted in each way into a lab."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.traces.entries import trial_entries
from scoreledger.runner.traces.files import TrialFiles
from tests.support.chat import call, last_said, replies_in, run, streaming_model
from tests.support.jobs import Job, tide_rows, tide_store, turns
from tests.support.planted import generated, leaks, shapes, text_of
from tests.support.processes import until
from tests.support.sandboxes import Ground, needs_bubblewrap

# What transcripts are full of: random text, and words that often stand beside a secret.
ORDINARY = """\
commit 9fceb02d0ae598e95dc970b74767f19372d61af8 (HEAD -> main)
Digest: sha256:7d246653d0511db2a6b2e0436cfd0e52ac8c066000264b3ce63331ac66dca625
request 3f2504e0-4f89-41d3-9a0c-0305e82c3301, call_Zx81kQm2Lr7TnB4vYw9PcD3e
{"prompt_tokens": 1523, "completion_tokens": 87, "cache_key": null}
GPG key ID: 871920D1991BC93C
Downloading https://files.example.org/packages/a1/5b/tokenizers-0.21.0.tar.gz
rows = sorted(rows, key=lambda row: row.created_at)
token = os.environ["API_TOKEN"]
KeyError: 'session_token'
"""


def planted_in(*ways):
    """Other values for each way, so that none is masked only for having been seen before."""
    texts = {way: text_of(shapes(way)) for way in ways}
    return texts, {f"{kind} in {way}": one for way in ways for kind, one in shapes(way).items()}


def published(project):
    """The lab, and all that can be made of it for others."""
    project.cli("export", "--output", "out.zip")
    project.cli("export", "--to", "harbor", "--output", "out")
    project.cli("report", "--output", "out.html")
    project.cli("report", "--output", "out.md")
    return project.lab, *project.root.glob("out*")


def test_an_imported_job_or_store(project):
    texts, planted = planted_in("kwargs", "step", "event", "log", "verifier", "error", "tag")
    job = Job(project.root / "job")
    job.trial(
        "passed",
        1,
        agent={"kwargs": {f"a{n}": text for n, (text, _) in enumerate(shapes("kwargs").values())}},
        events=[("tool.end", {"output": texts["event"]})],
        stdout=texts["verifier"],
        files={
            "agent/trajectory.json": {"steps": [{"source": "agent", "message": texts["step"]}]},
            "agent/agent.txt": texts["log"],
        },
    )
    job.trial("crashed", exception=("KeyError", texts["error"]))
    store = tide_store(project.root / "tide", tide_rows("k", note=texts["tag"], error=texts["tag"]))
    project.cli("import", job.finish())
    project.cli("import", store)
    assert project.column("SELECT reward FROM episodes ORDER BY task") == [0, 1, 1]
    assert leaks(planted, *published(project)) == []
    assert len(leaks(planted, job.folder, store)) == len(planted)


def test_a_local_agent(project):
    texts, planted = planted_in("stdout", "stderr", "event", "scorer", "own")
    project.write("texts.json", json.dumps(texts))
    # The user's own secrets, under names that say nothing. They are masked in work too.
    own = {f"OWN_{n}": text for n, (text, _) in enumerate(shapes("own").values())}
    final = f"""
        import json, sys
        def grade(path):
            text = json.load(open({str(project.root / "texts.json")!r}))["scorer"]
            print(text, file=sys.stderr)
            return {{"reward": 5, "seen": text}}
    """
    agent = """
        import sys
        texts = json.loads(Path("texts" + ".json").read_text())
        own = "\\n".join(value for name, value in os.environ.items() if name.startswith("OWN_"))
        print(texts["stdout"], own, sep="\\n")
        assert call("/events", {"event_type": "tool.end", "data": texts["event"]})[0] == 200
        (WORK / "env.txt").write_text(own)
        submit("size " + own)
        raise SystemExit(texts["stderr"])
    """
    project.cli("run", project.task(final=final), *project.local(agent), **own)
    episode = project.episode()
    assert (episode["reward"], episode["cause"]) == (5, "agent_crash")
    assert leaks(planted, *published(project)) == []
    logs = {path.name: path.read_text() for path in project.lab.glob("logs/*/*")}
    assert all("SERVICE_PASSWORD=***" in text for text in logs.values()) and len(logs) == 3


@needs_bubblewrap
def test_a_harbor_trial(project):
    texts, planted = planted_in("kwargs", "settings", "log")
    project.write("texts.json", json.dumps(texts))
    ground = Ground(project)
    project.write(
        "leaky.py",
        """
        import json, sys
        from harbor_kit import Script

        class Leaky(Script):
            async def setup(self, environment): ...

            async def run(self, instruction, environment, context):
                text = json.load(open("texts" + ".json"))["log"]
                print(text, file=sys.stderr)
                (self.logs_dir / "agent.txt").write_text(text)
                await environment.exec('echo "$TEXT" > /logs/agent/inside.txt', env={"TEXT": text})
                raise RuntimeError(text)
        """,
    )
    task = ground.plain_task("plain", 'echo "$SEEN"; echo 1 > /logs/verifier/reward.txt')
    flags = ["--env", "bubblewrap", "--agent", "leaky:Leaky"]
    flags += ["--agent-arg", f"notes={json.dumps(texts['kwargs'])}"]
    flags += ["--trial-arg", f"verifier={json.dumps({'env': {'SEEN': texts['settings']}})}"]
    project.cli("run", task, *flags, code=None)
    assert project.episode()["cause"] == "agent_crash"
    assert list(project.lab.glob("logs/*/trial/agent/agent.txt"))
    assert leaks(planted, *published(project)) == []


@needs_bubblewrap
@pytest.mark.thorough
def test_the_harbor_plugin(project):
    texts, planted = planted_in("env")
    task = Ground(project).plain_task("plain", "echo 1 > /logs/verifier/reward.txt")
    project.write("plain/solution/solve.sh", "#!/bin/bash\nenv\n")
    command = [Path(sys.executable).with_name("harbor"), "run", "--quiet", "--jobs-dir", "stock"]
    command += ["--agent", "oracle", "--env", "scoreledger:BubblewrapEnvironment", "--path", task]
    command += ["--plugin", "scoreledger", "--agent-env", f"NOTES={texts['env']}"]
    subprocess.run(command, cwd=project.root, env=project.env, check=True, capture_output=True)
    assert project.episode()["reward"] == 1
    assert leaks(planted, project.root / "stock")
    assert leaks(planted, *published(project)) == []
    [output] = project.root.glob("out/*/*/agent/oracle.txt")
    assert "HOME=" in output.read_text()


def test_an_answer_that_looks_like_a_key_scores_and_resumes_as_it_is(project):
    answer = shapes()["private key"][0]
    project.task()
    scorer = f"def grade(path): return {{'reward': int(open(path).read() == {answer!r})}}"
    project.write("numbers/tests/score.py", scorer)
    agent = project.start_puppet("run", "numbers")
    (agent.work / "key.pem").write_text(answer)
    agent.call("/snapshot", b"")
    agent.command.kill()
    agent = project.resume_puppet()
    assert agent.submit((agent.work / "key.pem").read_bytes())["score"] == 1
    agent.finish()


@needs_bubblewrap
@pytest.mark.thorough
def test_steady_resumes_with_its_instruction_and_never_runs_a_masked_call(project):
    secret, core = shapes()["github"]
    ground = Ground(project)
    task = ground.task()
    project.write(f"{task}/instruction.md", f"Remove {secret} from the repository.")
    script = [
        run(f'echo 1 > began; [ -n "$SCORELEDGER_RESUMED" ] || sleep 600; echo {secret} > found'),
        call("finish"),
        call("finish"),
        call("finish"),
    ]
    with streaming_model(lambda request: script[replies_in(request)]) as (url, requests):
        flags = ["--agent", "steady", "--model", "openai/scripted", "--env", "bubblewrap"]
        command = project.start("run", task, *flags, f"--agent-arg=base_url={url}")
        until(lambda: list(project.lab.glob("work/**/began")) or not command.is_running)
        command.kill()
        project.cli("resume")
    assert secret in requests[1]["messages"][1]["content"]
    assert "Make the call again" in last_said(requests[1])
    assert core not in str(project.sql("FROM agent_events"))


def test_an_ordinary_trial_reads_the_same_with_and_without_masking(tmp_path):
    job = Job(tmp_path / "job")
    settings = {"kwargs": {"max_tokens": 8192, "api_key": "${OPENAI_API_KEY}"}}
    job.trial("sort", 0, events=turns(2, output=ORDINARY), stdout=ORDINARY, agent=settings)
    job.trial("crashed", exception=("KeyError", ORDINARY))
    trials = [path.parent for path in job.finish().glob("*/result.json")]
    assert len(trials) == 2
    for trial in trials:
        plain, masked = TrialFiles(trial), TrialFiles(trial, Mask().for_records)
        assert masked.object_or_empty("result.json") == plain.object_or_empty("result.json")
        assert list(trial_entries(masked)) == list(trial_entries(plain))
        assert "KeyError: 'session_token'" in str(list(trial_entries(masked))).replace("\\", "")


def test_an_ordinary_value_under_a_name_like_a_key_stays_in_work(project):
    project.env["PARTITION_KEY"] = project.env["GROUP_KEY"] = "customer_region"
    agent = project.start_puppet("run", project.task())
    (agent.work / "main.py").write_text("customer_region = 1")
    assert not agent.call("/snapshot", b"")[1]["warning"]
    agent.finish()
    project.cli("snapshot", "write", project.episode()["episode_id"], "out")
    assert (project.root / "out" / "main.py").read_text() == "customer_region = 1"


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_secret_that_was_masked_in_work_costs_no_score(project, is_moved):
    project.env["MY_TOKEN"] = secret = generated(1)
    agent = project.start_puppet("run", project.task())
    (agent.work / ".env").write_text(secret)
    assert "work/.env (a secret in it)" in agent.call("/snapshot", b"")[1]["warning"]
    agent.command.kill()
    if is_moved:
        shutil.rmtree(project.lab / "work")
    agent = project.resume_puppet()
    assert (agent.work / ".env").read_text() == ("*" * len(secret) if is_moved else secret)
    agent.finish(code=None)
    episode = project.episode()
    assert (episode["reward"], episode["restored_in_part"]) == (None if is_moved else 0, is_moved)
    assert not list(project.lab.glob("work/*"))
