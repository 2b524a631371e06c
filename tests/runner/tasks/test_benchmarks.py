"""Benchmarks, from a git repository on this machine."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from scoreledger import InputError, ScoreledgerError
from scoreledger.runner.tasks.catalogue import Catalogue

NAMES = ["alpha-1", "alpha-2", "Beta", "gamma [x]"]
PUBLIC = {
    "terminal-bench": 89,
    "swebench-verified": 500,
    "edgebench": 51,
    "frontier-cs": 208,
    "cl-bench": 301,
}
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def commit(folder):
    def git(*words):
        who = ("-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgSign=false")
        return subprocess.check_output(["git", *who, *words], cwd=folder, text=True).strip()

    git("init", "--quiet")
    git("add", "--all")
    git("commit", "--quiet", "--message", "tasks")
    return git("rev-parse", "HEAD")


def define(project, pinned, repository="../upstream", more=""):
    text = f'[mine]\nrepository = "{repository}"\ncommit = "{pinned}"\nfolder = "sets/a"\n{more}'
    project.write("tasks/benchmarks.toml", text)


def cached(project):
    return sorted(path.parent.name for path in project.root.glob("cache/**/task.toml"))


@pytest.fixture
def pinned(project, monkeypatch):
    """The commit of a benchmark named `mine`, whose repository has moved on since."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root / "cache"))
    project.env["XDG_CACHE_HOME"] = os.environ["XDG_CACHE_HOME"]
    for name in (*NAMES, "_template"):
        project.task(f"upstream/sets/a/{name}")
        project.write(f"upstream/sets/a/{name}/solution/solve.sh", "true\n").chmod(0o755)
    project.write("upstream/sets/a/README.md", "")
    define(project, first := commit(project.root / "upstream"))
    project.write("upstream/sets/a/alpha-1/instruction.md", "changed later")
    commit(project.root / "upstream")
    return first


@pytest.fixture
def catalogue(project, pinned):
    return lambda: Catalogue(base=project.root)


def test_list_shows_the_public_benchmarks_before_they_are_fetched(project):
    rows = [row for row in project.rows("list") if row["kind"] == "benchmark"]
    assert {row["task"]: row["tasks"] for row in rows} == PUBLIC
    assert all(row["licence"] and row["needs"] and not row["fetched"] for row in rows)


def test_a_limit_holds_until_all_are_fetched(project, pinned):
    done = project.cli("fetch", "mine", "--limit", "2")
    assert "mine: 2 of 2" in done.err
    assert sorted(os.listdir(done.out.strip())) == [".limit", ".names", "Beta", "alpha-1"]
    (project.root / "upstream").rename(project.root / "moved")
    planned = project.cli("run", "mine", "--fake", "--dry-run", "--format", "json")
    assert [row["task"] for row in planned.rows] == ["Beta", "alpha-1"]
    assert "the first 2 of its 4" in planned.err

    assert "--mirror" in project.cli("fetch", "mine", code=1).err
    project.cli("fetch", "mine", "--mirror", "moved")
    *tasks, benchmark = project.rows("list", "mine")
    assert [row["task"] for row in tasks] == sorted(f"mine/{name}" for name in NAMES)
    assert (benchmark["fetched"], benchmark["commit"]) == (4, pinned)
    assert len(project.rows("run", "mine", "--fake", "--dry-run")) == 4


def test_names_and_globs_fetch_what_they_need_in_run_stream_and_sweep(project, pinned):
    def planned(*command):
        return [row["task"] for row in project.rows(*command, "--fake", "--dry-run")]

    assert planned("run", "Mine/beta") == cached(project) == ["Beta"]
    assert planned("stream", "s", "mine/*-2", "mine/alpha-?") == ["alpha-2", "alpha-1", "alpha-2"]
    shutil.copytree(project.root / "upstream/sets/a/Beta", project.root / "twin")
    assert "left out twin" in project.cli("run", "mine/beta", "twin", "--fake", "--dry-run").err
    project.write("s.toml", 'tasks = ["mine", "circle-packing-2*"]\n[[agents]]\nname = "a"')
    assert planned("sweep", "s.toml") == [*sorted(NAMES), "circle-packing-26"]


def test_files_come_as_they_were_pinned_whatever_the_user_s_git_is_set_to(
    project, catalogue, monkeypatch
):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.write("config", "[core]\nautocrlf=true")))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / "index"))
    [task] = catalogue().resolve("mine/alpha-1")
    assert "changed" not in (task / "instruction.md").read_text()
    assert (task / "solution" / "solve.sh").read_bytes() == b"true\n"
    assert os.access(task / "solution" / "solve.sh", os.X_OK)
    assert not (project.root / "index").exists()
    assert catalogue().resolve("alpha-1") == [task]
    assert catalogue().resolve("mine/gamma [x]")[0].name == "gamma [x]"


def test_a_killed_fetch_leaves_no_half_task_and_the_next_goes_on(project, pinned):
    dying = f"""\
        #!/bin/bash
        {shutil.which("git")} "$@" || exit
        if [[ $* =~ --work-tree=([^ ]*alpha-1) ]]; then
            rm -r "${{BASH_REMATCH[1]}}/tests"
            kill -KILL $PPID
        fi
    """
    project.write("bin/git", dying).chmod(0o755)
    path = f"{project.root / 'bin'}:{os.environ['PATH']}"
    project.cli("fetch", "mine", code=-signal.SIGKILL, PATH=path)
    assert [row["task"] for row in project.rows("list", "mine/*")] == ["mine/Beta", "mine"]
    folder = Path(project.cli("fetch", "mine").out.strip())
    assert cached(project) == sorted(NAMES)
    assert all((folder / name / "tests" / "score.py").is_file() for name in NAMES)


def test_a_task_that_cannot_come_whole_is_named_and_the_rest_are_kept(project, catalogue):
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    project.write("upstream/sets/a/Beta/data.bin", pointer)
    define(project, commit(project.root / "upstream"))
    with pytest.raises(ScoreledgerError, match=r"Beta \(data.bin is kept in Git LFS.*3 of 4"):
        catalogue().resolve("mine")
    assert cached(project) == ["alpha-1", "alpha-2", "gamma [x]"]


def test_only_a_mirror_is_asked_for_a_copy(project, catalogue, pinned, monkeypatch):
    define(project, "0" * 40, more=f'copies = [{{commit = "{pinned}", folder = "sets/a"}}]')
    monkeypatch.setenv("SCORELEDGER_MIRROR", mirror := (project.root / "upstream").as_uri())
    with pytest.raises(ScoreledgerError, match=r"commit 000000000000 from \S+/\.\./upstream "):
        catalogue().resolve("mine")
    with pytest.raises(ScoreledgerError, match="commit b18801fbb9b3 from file://"):
        catalogue().resolve("cl-bench")
    assert len(catalogue().fetch("mine", mirror=mirror)) == 4
    assert catalogue().benchmarks["mine"].pin.commit == pinned


def test_tasks_of_the_same_name_in_the_tasks_folder_come_first(project, catalogue):
    project.task("tasks/group/mine/own")
    assert catalogue().resolve("mine") == [project.root / "tasks/group/mine/own"]
    project.task("tasks/other/mine/own")
    with pytest.raises(InputError, match="could be group/mine or other/mine"):
        catalogue().resolve("mine")
    assert not cached(project)


def test_a_mistake_names_its_fix(project, catalogue, pinned):
    for target, message in {
        "mien": "did you mean 'mine'",
        "mine/alpha-3": "mine has no task 'alpha-3': did you mean 'alpha-",
    }.items():
        with pytest.raises(InputError, match=message):
            catalogue().fetch(target)
    edited = (project.root / "tasks/benchmarks.toml").read_text().replace("sets/a", "set/a")
    project.write("tasks/benchmarks.toml", edited)
    with pytest.raises(InputError, match=r"no folder with a task\.toml in set/a"):
        catalogue().fetch("mine")
    define(project, pinned[:7])
    with pytest.raises(InputError, match=r"line 3: mine.commit: give all 40 digits"):
        catalogue().fetch("mine")


def test_a_repository_in_the_home_of_a_user_who_is_not_here_is_still_listed(project):
    define(project, "0" * 40, repository="~no-such-user/tasks")
    assert "mine" in [row["task"] for row in project.rows("list")]
