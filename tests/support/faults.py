"""A sweep that says what it was told, and what must hold of its log after any fault."""

from collections import Counter

# It goes on from its snapshot, and a repeated step is the same submission.
STEADY_AGENT = """
    attempt, place = int(os.environ["SCORELEDGER_ATTEMPT"]), WORK / "step"
    step = int(place.read_text()) if place.exists() else 0
    me = {"attempt": attempt, "worker": os.environ["XDG_DATA_HOME"], "pid": os.getpid()}
    note(me | {"step": step, "resumed": RESUMED}, "starts")
    while step < 2 or not os.path.exists("finish"):
        verdict = submit(attempt * 10_000 + step, key=f"step-{step}")
        note(me | {"n": verdict["n"], "score": verdict["score"], "at": time.time()}, "told")
        step += 1
        save(place, str(step))
        snapshot()
        time.sleep(0.5)
"""


def check_log(cluster, episodes):
    """Gives the log's events."""
    told, events = cluster.project.notes("told"), cluster.sql("FROM events ORDER BY seq")
    for kind in ("episode.started", "episode.graded", "episode.sealed"):
        counts = Counter(event["episode_id"] for event in events if event["type"] == kind)
        assert sorted(counts.values()) == [1] * episodes, kind

    logged = cluster.sql(
        "SELECT attempt, n, score FROM submissions JOIN episodes USING (episode_id)"
    )
    assert {(one["attempt"], one["n"], one["score"]) for one in told} <= {
        tuple(row.values()) for row in logged
    }
    assert all(row["score"] == row["attempt"] * 10_000 + row["n"] for row in logged)
    for row in cluster.sql("FROM episodes"):
        best = row["attempt"] * 10_000 + row["used_n_submissions"] - 1
        assert (row["reward"], row["exception_type"]) == (best, None)

    audit = cluster.cli("judge", "audit")
    assert f"{episodes} reward" in audit.out and "as logged" in audit.out
    return events
