"""What a trial of an earlier release left on disk still reads."""

import json

import msgspec

from scoreledger.ledger.events import Usage
from scoreledger.runner.harbor.protocol import ReportUsage
from scoreledger.runner.harbor.trial.resume_state import TrialProgress


def test_stored_progress_keeps_its_file_and_its_fields(tmp_path):
    terminus = {"messages": [], "prompt": "p", "turns": 2, "summaries": 1}
    terminus |= {"is_confirming": True, "trajectory": []}
    step = {"began_at": 1.5, "conversation": terminus, "ending": None, "result": "{}"}
    stored = {"has_files": True, "owners": {"/app": {"a": [7, 8]}}, "systems": ["s"]}
    stored |= {"lists_systems": True, "steps": {"one": step}}
    (file := tmp_path / "bookmark.json").write_text(json.dumps(stored))
    TrialProgress.load(tmp_path).save(tmp_path)
    assert json.loads(file.read_text()) == stored


def test_usage_that_its_runner_never_heard_of_keeps_its_form():
    line = b'{"type": "Used", "request": "r", "usage": {"n_input_tokens": 3}}'
    assert msgspec.json.decode(line, type=ReportUsage) == ReportUsage("r", Usage(3))
