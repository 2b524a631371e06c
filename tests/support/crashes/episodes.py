"""Two agents for crash tests: one submits and takes snapshots, and one calls a model."""

import itertools
import os
import re
import shlex
import time
from collections import Counter
from typing import get_args

import pytest

from scoreledger.lab.embedded_server import find_server
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.fault_injection import CommitPoint
from tests.support.bundles import verify
from tests.support.crashes.trial import FULL, STOPPING, Workload
from tests.support.provider import Raw, Says, written

_POINTS = get_args(CommitPoint)
_SEALED = _POINTS.index("episode.sealed")
# Each fits one episode. No runner reaches that point if its judge has sealed without one.
POINTS_IN_TURN = _POINTS[:_SEALED], _POINTS[_SEALED:]

_STEPS_PER_BLOW = 8
_QUOTA = 100_000
_VERDICT = b'"type":"verdict"'

# No reason comes twice, so a verdict that was lost and then given again differs from the first.
_SCORER = """
    import os, time
    def grade(path):
        value, done = int(path.read_text()), time.process_time() + 0.001
        while time.process_time() < done:
            pass
        time.sleep(0.03 * (value % 8 == 0))
        return {"reward": value, "reason": str(int.from_bytes(os.urandom(6)))}
"""
_FINAL = """
    def grade(path):
        return {"reward": float(path.read_text()) / 8}
"""
_PACED = """
    def may_take(step):
        while step >= os.path.getsize("allowed") and not os.path.exists("released"):
            time.sleep(0.002)
        return step < os.path.getsize("allowed")
"""
# Each value follows from the one before and its verdict, so any slip in its state would show.
_SUBMITTER = """
    from hashlib import shake_128
    def files(steps):
        for n in steps:
            for part in range(70 if n % 150 == 1 else 1):
                size = 520_000 if n % 40 == 3 else 300
                yield WORK / f"{n}.{part}", shake_128(b"%d.%d" % (n, part)).digest(size)

    state = WORK / "state"
    saved, value = json.loads(state.read_text()) if state.exists() else (0, 1)
    is_whole = all(path.read_bytes() == content for path, content in files(range(saved)))
    note({"start": saved, "whole": is_whole}, "files")
    step = saved
    while may_take(step):
        verdict = submit(f"{value:{140_000 if step % 20 == 5 else 1}}", key=step)
        note(verdict, "told")
        must("/usage", {"n_input_tokens": 1000, "cost_usd": 0.25}, key=step)
        step, value = step + 1, (value * 48271 + int(verdict["best"])) % 1009
        try:
            for path, content in files(range(saved, step)):
                path.write_bytes(content)
            save(state, json.dumps([step, value]))
            saved = step
        except OSError:
            pass
        if step % 2 == 0 and not snapshot()["warning"]:
            note({"saved": saved}, "files")
    note(must("/status"), "status")
"""
# Each request has a length of its own, by which the endpoint's calls are matched with the log's.
_CALLER = """
    import http.client, itertools, threading, urllib.parse
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    def count(name):
        return Path(name).read_text().count("\\n") if os.path.exists(name) else 0
    lengths, steps = itertools.count(count("asked.jsonl") + 9), itertools.count(count("told.jsonl"))

    def loop():
        while may_take(next(steps)):
            note(0, "asked")
            messages = [{"role": "user", "content": "x" * next(lengths)}]
            body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": True,
                               "stream_options": {"include_usage": True}})
            connection = http.client.HTTPConnection(url.netloc)
            connection.request("POST", url.path + "/chat/completions", body, key)
            reply = connection.getresponse()
            if not reply.read().endswith(b"[DONE]\\n\\n"):
                os._exit(1)
            note({"size": len(body), "id": reply.headers["x-request-id"]}, "told")

    threading.excepthook = lambda _: os._exit(1)
    for _ in range(THREADS):
        threading.Thread(target=loop).start()
"""
_PRICES = 'model_info={"input_cost_per_token": 0.001, "output_cost_per_token": 0.01}'


class _Episode(Workload):
    def __init__(self, project, *, steps=None, published=()):
        """Without `steps`, its agent is allowed a few for each blow, and ends after the last.

        `published` is a key and checkpoints, which the lab must still fit.
        """
        self._project = project
        self._published = published
        self._allowed = project.write("allowed", "." * (steps or 0))
        self._told = project.write("told.jsonl", "")
        self._has_all_steps = bool(steps)
        self._starts = itertools.count()
        if steps:
            self.release()

    def next_moment(self, kind, rng):
        due = self._steps_done() + rng.randint(1, _STEPS_PER_BLOW // 2)
        self.keep_working()
        return lambda: self._steps_done() >= due

    def keep_working(self):
        if not self._has_all_steps:
            os.truncate(self._allowed, self._steps_done() + _STEPS_PER_BLOW)

    def release(self):
        self.keep_working()
        self._project.write("released", "")

    def command_to_continue(self):
        """Both ways are used, while there is surely an episode to resume."""
        is_bare = next(self._starts) % 2 and 0 < self._steps_done() < self._steps
        return ("resume",) if is_bare else self.command

    @property
    def _steps(self):
        return self._allowed.stat().st_size

    def _steps_done(self):
        return self._told.read_bytes().count(b"\n")

    def _episode(self, finished, blows):
        assert finished.code == 0, finished
        verify(self._project.lab, *self._published)
        [episode] = self._project.sql("FROM episodes WHERE task = 'crashing'")
        assert (episode["cause"], episode["tries"]) == ("completed", 1), episode
        stops = sum(map(blows.count, STOPPING)) + 2 * blows.count(FULL)
        assert episode["resumes"] <= stops, "the agent was meant to see only a delay"
        return episode


class LostEventsError(AssertionError):
    def __init__(self, told, stored):
        super().__init__(f"the agent was told {told} verdicts, and the store has {stored}")


class Submitter(_Episode):
    """Each step is a submission and a report of usage. Every other one ends with a snapshot."""

    def __init__(self, project, **options):
        super().__init__(project, **options)
        self._verdicts_before = self._in_store(_VERDICT)
        task = project.task("crashing", final=_FINAL, max_submissions=_QUOTA)
        project.write(f"{task}/tests/score.py", _SCORER)
        self.command = ("run", task, *project.local(_PACED + _SUBMITTER))

    def check_after_power_cut(self):
        told, stored = self._steps_done(), self._in_store(_VERDICT) - self._verdicts_before
        if stored < told:
            raise LostEventsError(told, stored)

    def check(self, finished, blows):
        episode, project = self._episode(finished, blows), self._project
        logged = project.sql(
            "SELECT n, score, best, reason FROM submissions "
            f"WHERE episode_id = '{episode['episode_id']}' ORDER BY n"
        )
        scores = list(itertools.islice(_undisturbed_scores(), self._steps))
        assert [row["score"] for row in logged] == scores
        for told in project.notes("told"):
            assert logged[told["n"]] == {name: told[name] for name in logged[0]}, told
        figures = episode["reward"], episode["used_n_total_tokens"], episode["used_cost_usd"]
        assert figures == (max(scores) / 8, 1000 * self._steps, self._steps / 4), episode
        assert project.notes("status")[-1]["remaining"] == _QUOTA - self._steps
        saved = 0
        for note in project.notes("files"):
            saved = note.get("saved", saved)
            assert "saved" in note or (note["whole"] and note["start"] >= saved), (note, saved)
        if not episode["resumes"]:
            assert len(project.notes("told")) == self._steps

    def _steps_done(self):
        """Without those that a resumed agent repeats."""
        return len(set(re.findall(rb'"n": \d+,', self._told.read_bytes())))

    def _in_store(self, text):
        """How often its files hold it. No server is started, since one would repair them."""
        blocks = LabFolder(self._project.lab).log_blocks()
        return sum(block.read_bytes().count(text) for block in blocks)


def turn_off_fsync(project):
    """The lab finds a nats-server on its PATH that keeps NATS's default, and syncs rarely."""
    wrapper = project.write(
        "bin/nats-server",
        f"""\
        #!/bin/sh
        [ "$1" = --config ] && sed -i 's/"always"/"2m"/' "$2"
        exec {shlex.quote(str(find_server().path))} "$@"
        """,
    )
    wrapper.chmod(0o755)
    project.env["PATH"] = f"{wrapper.parent}{os.pathsep}{project.env['PATH']}"


def _undisturbed_scores():
    value = best = 1
    while True:
        yield value
        best = max(best, value)
        value = (value * 48271 + best) % 1009


def slow_stream(call):
    """A script for the endpoint, whose replies take long enough for a blow to meet them."""

    def chunks():
        for chunk in reply.body:
            time.sleep(0.003)
            yield chunk

    reply = written(call, Says("One piece after another."), call.counts.output - 100)
    return Raw(200, chunks(), reply.headers)


class Caller(_Episode):
    """It keeps several calls in flight. `model` is a provider whose script is `slow_stream`."""

    def __init__(self, project, model, threads, **options):
        super().__init__(project, **options)
        self._model, self._threads = model, threads
        project.env |= model.variables
        agent = project.local(f"    THREADS = {threads}{_PACED}{_CALLER}")
        task = project.task("crashing")
        self.command = ("run", task, "--model", "openai/gpt-4o", "--agent-arg", _PRICES, *agent)

    def check(self, finished, blows):
        episode = self._episode(finished, blows)
        rows = self._project.sql("FROM model_calls ORDER BY n")
        logged = {row["request_size"]: row for row in rows}
        seen = Counter(int(call.headers["content-length"]) for call in self._model.calls)
        assert len(logged) == len(rows), "a call was logged twice"
        assert set(seen.values()) == {1}, "a call was sent twice"
        assert seen.keys() <= logged.keys(), "the endpoint saw a call that is not on the log"
        for told in self._project.notes("told"):
            assert logged[told["size"]]["request_id"] == told["id"], "a reply was lost"

        # Only a call that was cut off with its gateway may lack its reply, and so its cost.
        cut_off = [row for row in rows if row["fault"]]
        assert {row["fault"] for row in cut_off} <= {"no_reply"}, cut_off
        assert len(cut_off) == episode["unmetered_calls"] <= self._threads * episode["resumes"]
        tokens = cost = 0
        for n, call in enumerate(self._model.calls):
            if not (row := logged[int(call.headers["content-length"])])["fault"]:
                used = call.counts
                price = used.input * 0.001 + used.output * 0.01
                found = [row[name] for name in ("n_input_tokens", "n_output_tokens", "cost_usd")]
                assert found == [used.input, used.output, pytest.approx(price)], row
                assert row["request_id"] == f"req{n}"
                tokens, cost = tokens + used.input + used.output, cost + price
        assert episode["used_n_total_tokens"] == tokens
        assert episode["used_cost_usd"] == pytest.approx(cost)
