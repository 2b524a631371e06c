"""A lab's folder that someone sent: it is read, and reading runs and believes nothing in it."""

import asyncio
import json
import os
import pty
import shutil
import socket
import subprocess
import sys
import tarfile
from urllib.parse import urlsplit

import pytest

from benchmarks.large_lab import write_lab
from scoreledger import InputError, Lab
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger.fault_injection import HOLD_VARIABLE
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables.cache import TableCache
from tests.support import processes
from tests.support.golden import GOLDEN, unpack_lab
from tests.support.processes import until

FOLD = """
    open("ran", "w").close()

    def fold(events):
        yield {"one": 1}
"""


def database_of(project):
    return asyncio.run(Database.of(Source.at(project.lab)))


def test_python_runs_only_once_the_lab_is_trusted(project):
    unpack_lab(project, trusted=False)
    assert (project.lab / "judge.key").exists()
    project.write("lab/projections/theirs.py", FOLD)
    command = f"`scoreledger trust --lab {project.lab}`"
    [warning] = project.cli("report").err.splitlines()
    assert "theirs.py is not run" in warning and command in warning
    assert command in project.error("sql", "FROM theirs")
    assert not (project.root / "ran").exists()
    assert not Source.at(project.lab).is_own  # so `audit` runs its scorers in a sandbox

    project.cli("trust")
    assert project.rows("sql", "FROM theirs") == [{"one": 1}]
    assert Source.at(project.lab).is_own
    project.cli("trust", "--undo")
    assert not is_trusted(LabFolder(project.lab))
    assert "no lab" in project.error("trust", "--lab", "nowhere")


def test_trust_does_not_pass_to_a_copy_or_to_what_is_unpacked_in_its_place(project):
    project.cli("run", "circle-packing", "--fake")
    lab = LabFolder(project.lab)
    assert is_trusted(lab)
    copy = shutil.copytree(lab.root, project.root / "copy")
    assert not is_trusted(LabFolder(copy))

    with tarfile.open(GOLDEN / "format-1" / "lab.tar.gz") as archive:
        all_but_locks = [one for one in archive if not one.name.endswith("lock")]
        archive.extractall(project.root, all_but_locks, filter="data")
    assert not is_trusted(lab)

    shutil.rmtree(lab.root)
    shutil.copytree(copy, lab.root)  # the very same lab, as it comes back from someone
    assert not is_trusted(lab)


def test_a_folder_that_holds_only_projections_is_not_trusted_by_running_in_it(project):
    project.write("lab/projections/theirs.py", FOLD)
    project.cli("run", "circle-packing", "--fake")
    assert "theirs.py is not run" in project.cli("report").err


def test_a_pending_submission_is_scored_only_when_its_episode_is_resumed(project):
    task, scored = project.task(), project.root / "scored"
    scorer = f"def grade(path):\n    open({str(scored)!r}, 'w').close()\n    return {{'reward': 1}}"
    project.write(f"{task}/tests/score.py", scorer)
    hold = project.write("holds/submission.logged", "")
    agent = project.local("snapshot(); submit(1, key='once')")
    run = project.start("run", task, *agent, **{HOLD_VARIABLE: str(hold.parent)})
    until(lambda: not hold.exists())
    run.kill()
    assert processes.kill(project.root, "judge")
    until(lambda: not processes.leftovers(project.root))
    project.cli("trust", "--undo")

    episode = project.episode()["episode_id"]
    assert "not finished" in project.error("dispute", episode, "--reason", "early")
    for command in (
        ["checkpoint"],
        ["key", "--rotate"],
        ["fork", episode, "--dry-run"],
        ["cancel"],
    ):
        project.cli(*command)
    assert not scored.exists() and not project.events("verdict")
    project.cli("resume", project.episode()["sweep_id"])
    assert scored.exists() and project.episode()["reward"] == 1
    assert not is_trusted(LabFolder(project.lab))


def test_on_a_terminal_a_run_asks_first(project):
    def answer(word):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, word + b"\n")
        command = [sys.executable, "-m", "scoreledger", "run", "circle-packing", "--fake"]
        env = project.env | {"TERM": "dumb"}
        code = subprocess.call(command, env=env, stdin=terminal, stderr=terminal)
        assert b"Trust it?" in os.read(keyboard, 10_000)
        os.close(keyboard)
        os.close(terminal)
        return code

    unpack_lab(project, trusted=False)
    before = project.events()
    assert (answer(b""), project.events()) == (2, before)
    assert answer(b"y") == 0 and is_trusted(LabFolder(project.lab))


def test_a_restored_lab_is_trusted_only_if_its_source_was(project):
    unpack_lab(project)
    project.cli("import", "lab", "--lab", "moved")
    assert is_trusted(LabFolder(project.root / "moved"))
    project.cli("trust", "--undo")
    project.cli("import", "lab", "--lab", "theirs")
    assert not is_trusted(LabFolder(project.root / "theirs"))


def test_its_sql_reads_the_tables_and_nothing_else(project, monkeypatch):
    unpack_lab(project, trusted=False)
    private = project.write("private.csv", "word\nconfidential")
    written = project.root / "written"
    monkeypatch.setenv("HTTP_PROXY", "http://me:confidential@127.0.0.1:9")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        refused = {
            "text": f"FROM read_text('{private}')",
            "bare": f"FROM '{private}'",
            "listing": f"FROM glob('{project.root}/*')",
            "network": f"FROM 'http://127.0.0.1:{listener.getsockname()[1]}/a.csv'",
            "several": f"SELECT 1; COPY (SELECT 1) TO '{written}'",
            "nested": f"WITH a AS (COPY (SELECT 1) TO '{written}') FROM a",
            "setting": f"FROM enable_logging(storage_path := '{written}')",
            "variable": "FROM tables",
        }
        allowed = {
            "areas": "FROM auc('submissions')",
            "joined": "SELECT tags, rewards, auc FROM areas JOIN episodes USING (episode_id)",
            "pivoted": "PIVOT (SELECT task, status FROM episodes) ON status",
            "proxy": "SELECT current_setting('http_proxy') AS proxy",
        }
        for name, query in (refused | allowed).items():
            project.write(f"lab/projections/{name}.sql", query)
        (project.lab / "projections" / "linked.sql").symlink_to(private)
        database = database_of(project)
        assert list(filter(database.custom.make, database.custom.names)) == list(allowed)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "scoreledger trust" in database.custom.problems["text"]
    assert "confidential" not in str([database.custom.problems, database.rows("FROM proxy")])
    assert not written.exists()
    narrowed = database.narrowed(Selection(set(database.state.episodes)))
    assert not narrowed.make("text")
    # The reader's own query is not the lab's.
    assert database.rows(f"FROM '{private}'").values == [("confidential",)]

    confined = database.rows("FROM joined ORDER BY ALL")
    project.cli("trust")
    assert project.sql("FROM joined ORDER BY ALL") == confined.records() != []
    assert project.column("FROM bare") == ["confidential"]


def test_its_failure_rules_change_no_figure(project):
    project.cli("run", project.task(), "--local", "--command", "echo broke >&2; exit 3", code=None)
    rule = '[[rule]]\ncategory = "provider"\npattern = "."\n'
    project.write("lab/projections/failures.toml", rule)
    assert project.column("SELECT category FROM failures") == ["provider"]
    project.cli("trust", "--undo")
    assert project.column("SELECT category FROM failures") != ["provider"]
    assert "failure rules are left out" in project.cli("failures").err


def test_its_cache_is_not_believed(project):
    lab = LabFolder(project.lab)
    asyncio.run(write_lab(lab, 100, 10))
    count = "SELECT count(*) FROM episodes"
    assert project.column(count) == [100]
    manifest = lab.cache / "manifest.json"
    # Only the log is signed, so a cache can say anything and still be intact.
    manifest.write_text(manifest.read_text().replace('"name":"large"', '"name":"forged"'))
    groups = "SELECT name FROM log.sweep_groups"
    assert TableCache.open(lab) and project.column(groups) == ["forged"]

    project.lab = shutil.copytree(lab.root, project.root / "sent")
    assert project.column(groups) == ["large"]
    project.cli("trust", "--lab", project.lab)
    assert project.column(groups) == ["large"]


@pytest.mark.parametrize("name", ["run/server.log", "store/jetstream/other", "judge.key"])
def test_a_link_in_it_is_not_followed(project, name):
    unpack_lab(project, trusted=False)
    mine = project.write("mine", "my own text")
    (link := project.lab / name).parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(mine)
    with pytest.raises(InputError, match="is a link"):
        Lab(project.lab).events()
    assert mine.read_text() == "my own text"


def test_no_run_writes_through_a_link(project):
    unpack_lab(project, trusted=False)
    shutil.rmtree(project.lab / "logs", ignore_errors=True)
    (project.lab / "logs").symlink_to(project.root)
    assert "is a link" in project.error("run", "circle-packing", "--fake")


def test_a_linked_cache_does_not_empty_a_folder(project):
    unpack_lab(project, trusted=False)
    mine = project.write("mine/file", "my own text")
    shutil.rmtree(project.lab / "cache", ignore_errors=True)
    (project.lab / "cache").symlink_to(mine.parent)
    assert project.sql("FROM episodes")
    project.cli("trust")
    assert project.sql("FROM episodes") and mine.exists()


def test_other_users_can_enter_no_part_of_a_lab(project):
    def open_to_others():
        parts = [project.lab, *project.lab.iterdir()]
        return [one.name for one in parts if one.is_dir() and one.stat().st_mode & 0o077]

    project.cli("run", project.task(), *project.local("submit(1)"))
    assert open_to_others() == []
    for folder, _, _ in os.walk(project.lab):
        os.chmod(folder, 0o755)  # as an archive or an earlier release leaves them
    project.cli("verify")
    assert open_to_others() == ["lab"]


def test_the_labs_server_answers_nobody_without_its_password(project):
    with project.puppet(project.task()):
        [ports] = project.lab.glob("run/*.ports")
        server = urlsplit(json.loads(ports.read_text())["nats"][0])
        assert server.hostname == "127.0.0.1"
        with socket.create_connection((server.hostname, server.port)) as stranger:
            stranger.sendall(b"CONNECT {}\r\nSUB > 1\r\n")
            assert b"Authorization Violation" in stranger.makefile("rb").read()
