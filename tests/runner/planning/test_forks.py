COUNTER = """
    count = WORK / "count"
    for n in range(int(count.read_text()) if count.exists() else 0, 99):
        if call("/submit", n * 10, key=n)[0] != 200:
            break
        note(n)
        must("/usage", {"cost_usd": 1}, key=n)
        save(count, str(n + 1))
        snapshot()
"""


def test_a_fork_pays_only_for_what_it_adds_and_is_no_attempt(project):
    project.cli("run", project.task(), *project.local(COUNTER), "--max-evals", 3)
    source = project.episode()["episode_id"]
    project.cli("fork", source[:8], "--max-evals", 5)
    project.cli("fork", source[:8], "--max-evals", 5)
    project.cli("fork", source[:8], "--at", 0)
    assert project.notes() == [0, 1, 2, 3, 4, 1, 2]

    assert project.sql("SELECT fork_of, attempt, reward, used_cost_usd AS cost FROM episodes") == [
        {"fork_of": None, "attempt": 0, "reward": 20, "cost": 3},
        {"fork_of": source, "attempt": None, "reward": 40, "cost": 5},
        {"fork_of": source, "attempt": None, "reward": 20, "cost": 3},
    ]
    assert [group["episodes"] for group in project.rows("report")] == [1, 1, 1]

    longer = project.column("SELECT episode_id FROM episodes WHERE reward = 40")[0]
    project.cli("fork", longer, "--max-evals", 6)
    curve = project.sql("""
        SELECT score, inherited FROM submissions JOIN episodes USING (episode_id)
        WHERE reward = 50 ORDER BY n
    """)
    assert curve == [{"score": n * 10, "inherited": n < 5} for n in range(6)]
    project.cli("verify")


def test_a_fork_s_clock_goes_on_from_its_snapshot(project):
    agent = project.local("note(float(os.environ['BUDGET_SEC'])); RESUMED or time.sleep(600)")
    project.cli("run", project.task(), *agent, "--budget", "2s")
    source = project.episode()["episode_id"]
    assert "give a larger --budget" in project.error("fork", source, "--budget", "2s")
    assert "choose 0 to 0" in project.error("fork", source, "--at", 4)
    project.cli("fork", source, "--budget", "80s")
    assert project.notes() == [2, 78]
