import pytest

from scoreledger.runner.harbor import task_copy

_COMPOSE = """
    services:
      main: {depends_on: [judge, db], environment: ["JUDGE_URL=http://judge:1", "A=b"]}
      judge: {image: theirs}
      db: {image: db}
"""


def test_only_a_judged_task_loses_its_judge_service_and_no_task_another(project):
    compose = project.write("task/environment/docker-compose.yaml", _COMPOSE)
    folder = compose.parents[1]
    assert task_copy.read_compose(folder, is_judged=False)["services"].keys() == {
        "main",
        "judge",
        "db",
    }
    assert task_copy.read_compose(folder, is_judged=True)["services"] == {
        "main": {"depends_on": ["db"], "environment": ["A=b"]},
        "db": {"image": "db"},
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_is_made_to_run_and_a_clean_file_keeps_its_bytes(
    project, encoding
):
    script, instruction = (project.write(name, "") for name in ("tests/test.sh", "instruction.md"))
    script.write_bytes("#!/bin/bash\r\necho é\r\n".encode(encoding))
    instruction.write_bytes(not_utf8 := b"Caf\xe9\r\n")
    task_copy.adapt(project.root, is_judged=False)
    assert script.read_bytes() == "#!/bin/bash\necho é\n".encode()
    assert instruction.read_bytes() == not_utf8


def test_a_file_that_is_only_partly_utf_16_is_left_as_it_is(project):
    solution = project.write("solution/solve.sh", "")
    solution.write_bytes(appended_to := "echo 1".encode("utf-16") + b"\n")
    task_copy.adapt(project.root, is_judged=False)
    assert solution.read_bytes() == appended_to
