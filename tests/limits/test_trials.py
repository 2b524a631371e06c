"""What is kept of a Harbor trial's folder."""

import json
from types import SimpleNamespace

import pytest

from scoreledger import InputError, foreign_json
from scoreledger.ledger.trees.manifest import PIECE_BYTES, Entry, write_manifest
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.exchange import tide_import
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.harbor import results
from scoreledger.runner.harbor.host import regrade
from scoreledger.runner.traces import entries as trace_entries
from scoreledger.runner.traces import files
from scoreledger.runner.traces.entries import trial_entries
from scoreledger.runner.traces.files import TRIALS
from scoreledger.system import docker_images
from tests.limits.table import lower, nested, row
from tests.support.blobs import MemoryBlobs
from tests.support.engine import docker, unique
from tests.support.jobs import START, Job, exception_info, write
from tests.support.sandboxes import needs_docker

RUNTIME = "agent/agent-runtime.jsonl"


def entries(folder, name, content):
    write(folder / name, content)
    return list(trial_entries(files.TrialFiles(folder)))


def types(folder, name, content):
    return [entry.type for entry in entries(folder, name, content)]


def text(folder, name, content):
    return "".join(entry.data["text"] for entry in entries(folder, name, content))


def points(folder, content):
    write(folder / results.SUBMISSIONS_FILE, content)
    return results.reported_submissions(folder)


@row("Depth of a job in the folder that is imported")
def test_depth_of_a_job(tmp_path, limit):
    near, far = (Job(tmp_path.joinpath(*name * n)) for name, n in (("a", limit), ("b", limit + 1)))
    for job in (near, far):
        job.trial("task", 1.0)
    assert list(discover(tmp_path).jobs) == [near.folder]


@row("A JSON file")
def test_json_files(tmp_path, monkeypatch, limit):
    size, levels = limit
    lower(monkeypatch, files, "MAX_JSON_BYTES", size, 1000)
    for content_of, most in (("{}".ljust, 1000), (nested, levels)):
        found = [types(tmp_path, "agent/trajectory.json", content_of(n)) for n in (most, most + 1)]
        assert found == [["trajectory"], ["unreadable"]]


@row("A line of `agent-runtime.jsonl`")
def test_lines_of_a_trace(tmp_path, monkeypatch, limit):
    lower(monkeypatch, trace_entries, "MAX_LINE_CHARS", limit, 100)
    lines = "".join('{"event_type": "a"'.ljust(n - 1) + "}\n" for n in (100, 101, 99))
    assert types(tmp_path, RUNTIME, lines) == ["a", "unreadable", "a"]


@row("The text of an `unreadable` entry")
def test_unreadable_text(tmp_path, limit):
    assert text(tmp_path, RUNTIME, "x" * limit + "y") == "x" * limit


@row("An agent's text logs, of one pattern and step")
def test_number_of_logs(tmp_path, limit):
    for number in range(limit):
        write(tmp_path / f"agent/{number}.log", "x")
    kept = [entry.file for entry in entries(tmp_path, f"agent/{limit}.log", "x")]
    assert kept == [f"agent/{number}.log" for number in range(1, limit + 1)]


@row("Each of those logs")
def test_size_of_a_log(tmp_path, limit):
    assert text(tmp_path, "agent/a.log", "y" + "x" * limit) == "x" * limit


@row("A verifier's output")
def test_output_of_a_verifier(tmp_path, limit):
    half = "x" * (limit // 2)
    assert text(tmp_path, "verifier/test-stdout.txt", f"{half}y{half}") == half + half


@row("An exception's message")
def test_messages(tmp_path, limit):
    half = "x " * (limit // 4)
    for middle, kept in (("", ""), ("y", "\n…\n")):
        result = {"exception_info": exception_info("Error", half + middle + half)}
        assert entries(tmp_path, "result.json", result)[0].data["message"] == half + kept + half


@row("A verifier's rewards")
def test_rewards(limit):
    kept = results.named_rewards(dict.fromkeys([*map(str, range(limit)), "reward"], 1))
    assert len(kept) == limit and "reward" in kept


@row("The name of a reward, or of an imported task, agent or model")
def test_names(limit):
    assert foreign_json.as_name("x" * limit + "y") == "x" * limit
    assert "x" * limit in results.named_rewards({"x" * limit + "y": 1})


@row("The tags of an episode in a tide store, as JSON")
def test_tags_from_tide(limit):
    def result(size):
        tags = json.dumps({"a": "x" * (size - len('{"a": ""}'))})
        stored = tide_import.Row("key", "task", tags, '{"reward": 1}', "local:///w", START)
        return tide_import.finished_trial(stored, Scrubber({}), list, has_points=False).result

    assert result(limit) is not None and result(limit + 1) is None


@row("Imported tokens or dollars")
def test_amounts(limit):
    assert [foreign_json.as_amount(n) for n in (limit, limit + 1)] == [limit, None]


@row("Submissions in `submissions.jsonl`")
def test_reported_submissions(tmp_path, monkeypatch, limit):
    lower(monkeypatch, results, "_MAX_POINTS", limit, 2)
    lines = "".join(json.dumps({"t": n, "score": n}) + "\n" for n in range(3))
    assert points(tmp_path, lines) == [(0, 0), (1, 1)]


@row("A line there")
def test_lines_of_submissions(tmp_path, limit):
    lines = (f'{{"t": {n}, "score": 1'.ljust(n - 1) + "}\n" for n in (limit + 1, limit))
    assert points(tmp_path, "".join(lines)) == [(limit, 1)]


@row("A trial's artifacts, to be verified again")
async def test_artifacts(tmp_path, limit):
    blobs = MemoryBlobs()
    pieces = (blobs.put(b"x"),) * (limit // PIECE_BYTES + 2)
    tree = write_manifest([Entry(f"{TRIALS}/a/artifacts/large", "file", pieces=pieces)], blobs.put)
    replay = SimpleNamespace(blobs=blobs)
    with pytest.raises(InputError, match=f"over {limit >> 30} GiB"):
        await regrade._restore_trial(replay, SimpleNamespace(session_tree=tree), tmp_path)


@needs_docker
@row("Docker images of tasks that are kept")
async def test_kept_images(project, monkeypatch, limit):
    lower(monkeypatch, docker_images, "MAX_KEPT", limit, 2)
    monkeypatch.setattr(docker_images, "REPOSITORY", repository := unique("kept"))

    async def use(name):
        dockerfile = project.write(f"{name}/Dockerfile", f"FROM python:3.12-slim\nLABEL {name}=1")
        return await docker_images.build_image(docker_images.Recipe(dockerfile.parent, dockerfile))

    first, _, _, third = [await use(name) for name in ("first", "second", "first", "third")]
    kept = docker("images", "--format={{.Repository}}:{{.Tag}}", repository)
    docker("rmi", *kept)
    assert sorted(kept) == sorted([first, third])
