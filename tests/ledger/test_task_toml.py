import pytest

from scoreledger import InputError
from scoreledger.ledger.task_toml import TaskToml

JUDGED = b"""
[agent]
timeout_sec = 30
[environment]
gpus = 1
[[steps]]
[[steps]]
agent.timeout_sec = 5
[metadata.scoreledger]
counts = "last"
"""


def test_one_from_the_log_reads_as_it_does_in_its_folder(tmp_path):
    paths = ["tests/score.py", "tests/final.py"]
    (tmp_path / "tests").mkdir()
    for path in paths:
        (tmp_path / path).touch()
    (tmp_path / "task.toml").write_bytes(JUDGED)
    settings = TaskToml.parse(b"\xef\xbb\xbf" + JUDGED).settings(paths)
    assert settings == TaskToml.read(tmp_path).settings()
    assert (settings.rules.counts, settings.rules.final_scorer) == ("last", "tests/final.py")


def test_harbor_s_settings_can_be_read_without_the_scorer():
    toml = TaskToml.parse(JUDGED)
    assert (toml.step_times(), toml.get("environment", "gpus")) == ((30, 5), 1)
    assert toml.get("environment", "gpus", "kind") is toml.get("verifier", "env") is None
    with pytest.raises(InputError, match=r"no tests/score\.py"):
        toml.settings()


@pytest.mark.parametrize("content", [b"[agent", b"a = '\xff'"])
def test_one_that_is_not_toml_is_refused_by_its_name(content):
    with pytest.raises(InputError, match=r"^task\.toml is not"):
        TaskToml.parse(content)
