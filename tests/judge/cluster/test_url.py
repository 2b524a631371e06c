import re
import shutil
import signal
from pathlib import Path

import pytest

from scoreledger import Lab, LocalExecutor
from scoreledger.projections.tables.loader import WORTH_CACHING
from tests.support.cluster import has_logged, http_get, journal
from tests.support.processes import until
from tests.support.receipts import needs_witness, witness
from tests.support.sandboxes import Ground, needs_bubblewrap


async def test_a_url_takes_the_place_of_a_folder(lab, project, monkeypatch):
    for name, value in lab.env("submitter").items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    agent = {"command": project.agent("submit(2); snapshot(); submit(3)")}
    with Lab(lab.url, executor=LocalExecutor()) as shared:
        row = await shared.run(project.task(), agent)
        assert shared.sql("SELECT reward FROM episodes").reward.tolist() == [3]
        [episode] = shared.sql("FROM episodes").episode_id
    assert row.rewards == {"reward": 3}

    following = lab.start("reader", "log", "--follow")
    until(lambda: "sweep.sealed" in following.out)
    lab.worker()
    lab.cli("submitter", "fork", episode, "--at", 0, "--detach")
    until(lambda: has_logged(lab.first_judge, "sealed"))
    project.write("numbers/tests/score.py", "def grade(path):\n    return {'reward': 9}\n")
    lab.cli("submitter", "regrade", episode, "--task", "numbers", "--reason", "a new scorer")
    until(lambda: "regrade.graded" in following.out)
    assert lab.sql("SELECT reward FROM episodes ORDER BY 1") == [{"reward": 3}, {"reward": 9}]
    assert "as logged" in lab.cli("judge", "audit").out
    assert {row["status"] for row in lab.rows("doctor")} <= {"ok", "note"}
    assert "1 at work, with 1 worker" in lab.cli("worker", "doctor").out
    assert 'request="Submit"' in http_get(lab.first_judge, "/metrics")[1]


@needs_bubblewrap
def test_a_worker_runs_a_harbor_trial_in_a_sandbox(lab, project):
    ground = Ground(project)
    task = ground.plain_task("plain", "cp /app/answer /logs/verifier/reward.txt")
    project.write("plain/solution/solve.sh", "#!/bin/bash\necho 0.5 > /app/answer\n")
    lab.cli("submitter", "run", task, "--env", "bubblewrap", "--agent", "oracle", "--detach")
    shutil.rmtree(project.root / task)
    lab.worker()
    until(lambda: has_logged(lab.first_judge, "sealed"), 100)
    assert lab.sql("SELECT reward, isolation FROM episodes") == [
        {"reward": 0.5, "isolation": "bubblewrap"}
    ]


def test_a_lab_moves_from_a_folder_to_servers_and_back(deploy, project):
    flags = (project.task(), *project.local("submit(4)"))
    project.cli("run", *flags)
    cluster = deploy(1)
    assert "there is no lab at" in cluster.cli("reader", "status", code=2).err
    cluster.cli("judge", "import", project.lab)
    assert "holds a lab already" in cluster.cli("judge", "import", project.lab, code=2).err
    assert "no judge answers" in cluster.cli("reader", "status").err
    assert "copy judge.key" in cluster.cli("judge", "serve", "--home", cluster.home, code=2).err

    shutil.copy(project.lab / "judge.key", cluster.home)
    judge = cluster.judge()
    assert "skipped 1 episode" in cluster.cli("submitter", "run", *flags, "-n", 2).err
    cluster.cli("judge", "export", "--backup", "--output", "backup.zip")
    judge.send_signal(signal.SIGINT)
    judge.finish()
    assert journal(judge)[-1]["event"] == "left"

    key = project.cli("key").out
    assert cluster.cli("reader", "key").out == key
    project.cli("import", "backup.zip", "--lab", "again", "--key", key.strip())
    assert "2 rewards" in project.cli("audit", "--lab", "again", "--unsafe-no-sandbox").out


@pytest.mark.thorough
def test_a_reader_with_a_cache_sees_news_and_refuses_a_rollback_or_another_lab(lab, project):
    def stop_all(judge):
        judge.send_signal(signal.SIGTERM)
        judge.finish()
        lab.stop()

    def count():
        return lab.sql("SELECT count(reward) AS n FROM episodes")[0]["n"]

    flags = (project.task(), "--fake", "--concurrent", 16, "-n")
    lab.cli("submitter", "run", *flags, many := WORTH_CACHING // 6)
    assert count() == many and list(project.root.glob("machines/reader/**/cache/*.parquet"))
    store = lab.folder / "server-1" / "store"
    shutil.copytree(store, earlier := project.root / "earlier")
    lab.cli("submitter", "run", *flags, 1, "--tag", "round=2")
    assert count() == many + 1
    stop_all(lab.first_judge)

    shutil.rmtree(store)
    earlier.rename(store)
    lab.start_server("server-1")
    for command in (("reader", "report"), ("judge", "serve", "--home", lab.home)):
        refusal = lab.cli(*command, code=1).err
        assert "events were removed" in refusal and "on purpose, delete that file" in refusal
        Path(re.search(r"that (\S+) covers", refusal)[1]).unlink()
    judge = lab.judge()
    assert count() == many
    stop_all(judge)

    shutil.rmtree(store)
    lab.start_server("server-1")
    lab.judge(project.root / "other-home")
    assert "no longer holds the lab" in lab.cli("reader", "report", code=1).err


def test_wrong_credentials_name_the_fix(deploy, project):
    cluster = deploy(1)
    text = (cluster.folder / "reader.toml").read_text()

    def error_with(content, code=2):
        (project.root / "mine.toml").write_bytes(content.encode())
        return cluster.cli("reader", "key", code=code, SCORELEDGER_CREDENTIALS="mine.toml").err

    as_saved_on_windows = "\ufeff" + text.replace('role = "reader"', '\nRole = "Reader"')
    assert "there is no lab at" in error_with(as_saved_on_windows.replace("\n", "\r\n"))
    assert "does not take these" in error_with(text.replace('password = "', 'password = "x'))
    assert "cannot trust" in error_with(text.partition("ca =")[0])
    assert "mine.toml, line 4: ca" in error_with(text.replace("MII", "???"))
    misnamed = ("key", "--lab", cluster.url.replace("127.0.0.1", "localhost"))
    assert "name the server as it was named" in cluster.cli("reader", *misnamed, code=2).err
    cluster.stop()
    assert "no NATS server answers" in error_with(text, code=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["worker"], "give --lab a URL"),
        (["run", "circle-packing", "--fake", "--detach"], "give --lab a URL"),
        (["resume", "--label", "gpu"], "goes with --detach"),
        (["worker", "--label", "a b", "--lab", "nats://127.0.0.1:1"], "is not a valid label"),
        (["serve", "--listen", "all", "--lab", "nats://127.0.0.1:1"], "takes [HOST:]PORT"),
        (["key", "--lab", "nats://me:secret@127.0.0.1:1"], "takes no password"),
        (["run", "circle-packing", "--fake", "--lab", "a.example:4222"], "tls://a.example:4222"),
        (["key", "--lab", "http://127.0.0.1:1"], "is not a lab's URL"),
        (["configure", "a", "b", "--output", "out"], "two cannot survive"),
        (["configure", "a", "a", "b", "--output", "out"], "used twice"),
        (["configure", "0.0.0.0", "--output", "out"], "is not a server's address"),
        (["configure", "a", "--output", "."], "is not empty"),
    ],
)
def test_bad_usage_names_the_fix(project, arguments, words):
    line = project.error(*arguments)
    assert words in line and "secret@" not in line


@needs_witness
def test_a_registered_sweep_runs_from_one_machine_and_is_not_left_to_workers(lab, project):
    lab.judge()
    file = project.write(
        "s.toml", 'tasks = ["circle-packing"]\nattempts = 4\n[[agents]]\nname = "a"'
    )
    with witness(project.root / "witness") as cosigner:
        cosigner.add_log(lab.cli("reader", "key", "--vkey").out)
        lab.cli("submitter", "register", file, "--fake", "--witness", cosigner.url)
        refusal = lab.cli("submitter", "sweep", file, "--fake", "--detach", code=2).err
        assert "run it without --detach" in refusal
        lab.cli("submitter", "sweep", file, "--fake")
    said = lab.cli("reader", "verify", "--witness-key", cosigner.key).out
    assert "no episode started before that" in said
