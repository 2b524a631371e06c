import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.errors import VerificationError
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.traces import MAX_BATCH_BYTES, Expander, TraceEntry, pack, unpack
from scoreledger.runner.traces import entries as batches
from scoreledger.runner.traces.entries import log_entries, trial_entries
from scoreledger.runner.traces.files import TrialFiles
from tests.support.jobs import runtime_lines, turns, write

RUNTIME = "agent/agent-runtime.jsonl"


def entries_of(folder, files, mask=None):
    for name, content in files.items():
        write(folder / name, content)
    return list(trial_entries(TrialFiles(folder, mask)))


def stored_and_restored(entries):
    stored, expander = [pack(batch) for batch in batches.compact_batches(entries)], Expander()
    compact = [entry for content in stored for entry in unpack(content)]
    return compact, [expander.rewrite(n, entry) for n, entry in enumerate(compact)]


def test_a_repeated_conversation_is_stored_once_and_comes_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", 10_000)
    events = list(turns(60, output="a line of output\n" * 20))
    events += [("llm.chunk", {"so_far": "word " * 100 * n}) for n in range(1, 30)]
    events += [("agent.end", {"error": "x" * 1000})] * 2
    entries = entries_of(tmp_path, {RUNTIME: runtime_lines(events)})
    compact, restored = stored_and_restored(entries)
    assert restored == entries
    assert [(entry.type, entry.data) for entry in restored[1:]] == events
    assert len(gzip.decompress(pack(compact))) < (tmp_path / RUNTIME).stat().st_size / 8
    before, last = [n for n, entry in enumerate(compact) if entry.type == "llm.end"][-2:]
    assert compact[last].data["messages"][0] == {"$repeat": [before, 0, 118]}
    assert compact[-1].data == {"error": "x" * 1000}


_VALUES = st.recursive(
    st.sampled_from([1, 1.0, True, None, "a" * 300, "a" * 300 + "b", [0, 0, 1], [0, 300, ""]]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["k", "$repeat", "$prefix", "$literal"]), inner)
    ),
    max_leaves=8,
)


@given(st.lists(_VALUES, min_size=1, max_size=3), st.lists(st.lists(st.integers(0, 2)), max_size=6))
def test_compaction_loses_nothing_even_of_data_that_looks_like_its_markers(values, picks):
    data = [[values[n % len(values)] for n in pick] for pick in picks] + values
    entries = [TraceEntry("llm.end", RUNTIME, data=one) for one in data]
    assert json.dumps([entry.data for entry in stored_and_restored(entries)[1]]) == json.dumps(data)


def test_an_entry_that_is_too_large_is_marked_and_nothing_refers_to_it(monkeypatch):
    monkeypatch.setattr(batches, "MAX_ENTRY_BYTES", 1000)
    large, small = (TraceEntry("x", RUNTIME, data=["a" * 300] * n) for n in (10, 1))
    _, restored = stored_and_restored([large, small])
    assert (restored[0].type, restored[1]) == ("unreadable", small)


@pytest.mark.parametrize(
    "content",
    [
        b"not gzip",
        pack([TraceEntry("x")])[:-1],
        pack([TraceEntry("x")]) * 2,
        gzip.compress(b'{"type": 1}\n'),
        gzip.compress(b" " * (MAX_BATCH_BYTES + 1), 1),
    ],
    ids=["plain", "cut", "doubled", "mistyped", "huge"],
)
def test_a_malformed_batch_is_refused(content):
    with pytest.raises(VerificationError):
        unpack(content)


def test_every_line_of_a_runtime_trace_is_accounted_for(tmp_path):
    lines = [
        b'\xef\xbb\xbf{"record_type": "harness", "name": "h"}',
        b'{"event_type": "new", "timestamp": 5e12, "iteration": 2, "data": [NaN]}',
        b"",
        b'{"event_type": "trial.exception", "data": "\\ud800 \\u0000 \xff"}',
        b"[" * 500 + b"]" * 500,
        b'{"event_type": "llm.end", "da',
    ]
    entries = unpack(pack(entries_of(tmp_path, {RUNTIME: b"\r\n".join(lines)})))
    assert [(entry.type, entry.line) for entry in entries] == [
        *(("harness", 1), ("new", 2), ("agent.trial.exception", 4)),
        *(("unreadable", 5), ("unreadable", 6)),
    ]
    assert entries[1] == TraceEntry("new", RUNTIME, 2, 5e9, 2, [None], {"timestamp": 5e12})
    assert entries[2].data == "\ufffd \0 \ufffd"
    assert entries[4].data == {"text": '{"event_type": "llm.end", "da'}


def test_long_logs_keep_their_ends_with_true_line_numbers_and_no_secret(tmp_path):
    log = "".join(f"line {n} sk-very-secret\r\n" for n in range(1, 20_001))
    files = {"verifier/test-stdout.txt": log, "agent/command-0/stderr.txt": log}
    agent, head, tail = entries_of(tmp_path, files, Mask({"sk-very-secret": "KEY"}))
    for entry in (agent, head, tail):
        assert entry.data["text"].startswith(f"line {entry.line} {'*' * 14}\nline ")
    assert (head.line, agent.file) == (1, "agent/command-0/stderr.txt")
    assert len(agent.data["text"]) < 8192 < len(tail.data["text"]) < 65_536
    assert tail.data["text"].endswith(f"line 20000 {'*' * 14}\n")


def test_a_progress_bar_s_millions_of_carriage_returns_are_kept_and_do_not_hang(tmp_path):
    write(tmp_path / "log", (returns := "\r" * 2**21) + "done\r\r\n")
    [entry] = log_entries(TrialFiles(tmp_path), "log", head=2**21, tail=2**21)
    assert entry.data["text"].partition("done") == (returns, "done", "\n")


def test_each_step_gives_its_files_and_no_link_leads_outside(tmp_path):
    steps = [{"source": "user", "step_id": 1}, {"source": "agent", "step_id": 2}]
    files = {
        "result.json": {"step_results": [{"step_name": "write"}, {"step_name": "check"}]},
        "steps/write/agent/trajectory.json": {"agent": {"name": "a"}, "steps": steps},
        "steps/check/agent/trajectory.json": '{"steps": [',
        "steps/check/verifier/ctrf.json": {"results": {"summary": {"tests": 0}}},
    }
    outside = write(tmp_path / "outside" / "private.txt", "private")
    (trial := tmp_path / "trial").mkdir()
    (trial / "agent").symlink_to(outside.parent)
    assert [(e.type, e.file.split("/")[1], e.step, e.data) for e in entries_of(trial, files)] == [
        ("trajectory", "write", None, {"agent": {"name": "a"}}),
        ("step.user", "write", 1, steps[0]),
        ("step.agent", "write", 2, steps[1]),
        ("unreadable", "check", None, {"text": '{"steps": ['}),
        ("trial.tests", "check", None, {"tests": 0}),
    ]
