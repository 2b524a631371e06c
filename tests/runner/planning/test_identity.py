import pytest

from scoreledger import HarborExecutor
from scoreledger.runner.agents.from_settings import describe_agent


def test_a_simulated_result_never_stands_in_for_a_real_one(project):
    command = project.agent("submit(7)")
    project.cli("run", project.task(), "--fake", "--agent", "same", "--command", command)
    project.cli("run", "numbers", "--local", "--agent", "same", "--command", command)
    groups = {group["evidence"]: group for group in project.rows("report")}
    assert groups.keys() == {"simulated", "judged"}
    assert (groups["judged"]["mean"], groups["judged"]["episodes"]) == (7, 1)


def test_rewards_follow_their_task_and_only_an_edited_one_runs_again(project):
    for name, reward in (("a", 1), ("b", 2)):
        project.task(name)
        project.write(f"{name}/tests/score.py", f"def grade(path): return {{'reward': {reward}}}")
    agent = project.local("note(submit(0)['score'])")

    def means(*tasks):
        return {group["task"]: group["mean"] for group in project.rows("run", *tasks, *agent)}

    assert means("a", "b") == means("b", "a") == {"a": 1, "b": 2}
    project.write("b/tests/score.py", "def grade(path): return {'reward': 3}")
    assert means("a", "b") == {"a": 1, "b": 3}
    assert sorted(project.notes()) == [1, 2, 3]


def test_an_agent_is_its_files_content_and_not_their_place_or_its_output(project):
    def digest(command):
        return describe_agent({"command": command}, "agent", project.root).digest

    project.write("one/agent.py", "print(1)")
    project.write("two/agent.py", "print(1)")
    before = digest("python one/agent.py > results.txt")
    project.write("results.txt", "1")
    assert digest("python two/agent.py > results.txt") == before
    project.write("one/agent.py", "print(2)")
    assert digest("python one/agent.py > results.txt") != before


def test_a_renewed_secret_is_the_same_agent(project):
    def digest(**env):
        return describe_agent({"command": "true", "env": env}, "agent", project.root).digest

    assert digest(API_KEY="sk-first-key") == digest(API_KEY="sk-second-key")
    assert digest(SEED="1") != digest(SEED="2")


def test_two_commands_started_at_once_on_a_new_lab_both_finish(project):
    agent = project.local("note(0); [submit(n) for n in range(20)]")
    project.task()
    own = [project.start("run", "numbers", *agent, "--tag", f"who={who}") for who in "aba"]
    for command in own:
        command.finish()
    assert project.column("SELECT reward FROM episodes") == [19, 19]
    assert len(project.notes()) == 2
    assert "2 episodes" in project.cli("verify").out


AGENT_CLASS = """
    import os
    from pathlib import Path
    from helpers.texts import GREETING

    HERE = Path(__file__).resolve().parent
    SYSTEM = Path(__file__).with_name("system.txt").read_text()
    STATE = HERE / "state.json"

    class Mine:
        def run(self, role, settings="settings.json"):
            load(HERE / "prompts" / f"{role}.txt"), load("style.md"), open(settings)
            open(os.path.join(os.path.dirname(__file__), "rules.cfg"))
            STATE.write_text(STATE.read_text())
            with open("diary.md", "a"), open(".env"):
                (self.logs_dir / "style.md").write_text("")
"""
SHAPING = [
    *("system.txt", "prompts/coder.txt", "style.md", "settings.json", "rules.cfg"),
    *("helpers/texts.py", "helpers/greeting.txt", "extra.md", "template.txt"),
    *("skills/git/SKILL.md", "compose.yaml"),
]
INERT = ["state.json", "diary.md", ".env", "README.md", "other.py", "out.json", "skills/.git/HEAD"]


@pytest.mark.parametrize("edited", [*SHAPING, *INERT])
def test_every_file_that_shapes_an_episode_is_part_of_its_identity(project, edited):
    for name in (*SHAPING, *INERT):
        project.write(name, "# first")
    project.write("mine.py", AGENT_CLASS)
    project.write("helpers/texts.py", "GREETING = open('helpers/greeting.txt').read()")
    executor = HarborExecutor(
        extra_instruction_paths=["extra.md"], environment={"extra_docker_compose": ["compose.yaml"]}
    )
    agent = {"import_path": "mine:Mine", "skills": ["skills"], "output_path": "out.json"}
    agent |= {"prompt_template_path": "template.txt"}
    before = executor.describe(agent, project.root).digest
    with (project.root / edited).open("a") as file:
        file.write("\n# second")
    assert (executor.describe(agent, project.root).digest != before) == (edited in SHAPING)


def test_an_edited_prompt_runs_again_and_is_refused_by_a_resume(project):
    prompt = project.write("prompt.md", "1")
    code = "submit(Path('prompt.md').read_text()); os._exit(75 * ('FAIL' in os.environ))"
    run = ("run", project.task(), *project.local(code))
    assert project.rows(*run)[0]["mean"] == 1
    prompt.write_text("2")
    assert project.rows(*run)[0]["mean"] == 2
    project.cli(*run, "-n", 7, "--concurrent", 1, code=1, FAIL="1")
    prompt.write_text("3")
    assert "prompt.md has changed since" in project.cli("resume", code=2).err


@pytest.mark.parametrize(
    ("command", "edited", "matters"),
    [
        ("sh run.sh", "src/helper.py", True),
        ("sh run.sh", "notes.md", False),
        ('P="$(cat prompt.md)" python src/main.py', "prompt.md", True),
        ("PYTHONPATH=src python -m main", "src/helper.py", True),
        ("python src/main.py", "src/shots/one.txt", True),
        ("python src/main.py", "src/beside.md", True),
        ("python src/main.py", "prompt.md", False),
    ],
)
def test_a_command_s_files_are_followed(project, command, edited, matters):
    for name in ("src/helper.py", "src/shots/one.txt", "src/beside.md", "prompt.md", "notes.md"):
        project.write(name, "# first")
    project.write("run.sh", 'cat notes.md; python "$(dirname "$0")/src/main.py" >> notes.md')
    main = "import_module('helper'); load('beside.md'); (Path(__file__).parent / 'shots').glob('*')"
    project.write("src/main.py", main)
    before = describe_agent({"command": command}, "agent", project.root).digest
    project.write(edited, "# second")
    assert (describe_agent({"command": command}, "agent", project.root).digest != before) == matters
