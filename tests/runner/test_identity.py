from scoreledger.runner.agent.description import describe_agent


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
