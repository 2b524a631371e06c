import pytest

RUN = ("run", "circle-packing", "--local", "--command", "true")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "circle-pakcing", "--fake"), "did you mean 'circle-packing'?"),
        ((*RUN, "--budget", "soon"), "'soon' is not a time budget: give a time above zero"),
        ((*RUN, "--tag", "novalue"), "--tag takes KEY=VALUE"),
        ((*RUN, "-n", 2, "-k", 3), "--concurrent"),
        ((*RUN, "--budgte", "1m"), "--budget"),
        (("run", "circle-packing", "--command", "true"), "add --local"),
        (("--lab", "elsewhere", "report"), "--lab goes after"),
        (("list", "--tasks-dir", "."), "--tasks-dir goes before"),
        (("sweep", "nowhere.toml"), "cannot read nowhere.toml"),
        (("report",), "there is no lab at"),
        (("resume",), "there is no lab at"),
    ],
)
def test_bad_usage_gets_one_line_and_makes_no_lab(project, arguments, message):
    assert message in project.error(*arguments)
    assert not project.lab.exists()


def test_a_broken_task_toml_gets_one_line(project):
    project.task()
    project.write("numbers/task.toml", "[metadata.scoreledger\n")
    assert "task.toml is not valid TOML" in project.error("run", "numbers", "--fake")
    assert "broken: " in project.cli("--tasks-dir", ".", "list").out


def test_mistakes_about_a_lab_get_one_line(project):
    project.cli("run", "circle-packing", "--fake")
    assert "the tables are episodes" in project.error("sql", "FROM episode")
    assert "no episode 'ffff'" in project.error("log", "ffff")
    assert "did you mean 'run'?" in project.error("resume", "runn")
    (project.lab / "judge.key").unlink()
    assert "can be read but not added to" in project.error(*RUN, code=1)
    assert len(project.rows("report")) == 1
