import json
import signal

from tests.support.processes import until


def test_follow_prints_each_event_once_as_it_comes(project):
    whole = project.start("log", "--follow", "--format", "json")
    until(lambda: "waiting" in whole.err)
    with project.puppet(project.task()) as agent:
        one = project.start("log", project.episode()["episode_id"], "-f")
        agent.submit(0.625)
        until(lambda: "0.625" in one.out and "0.625" in whole.out)
    assert "episode.sealed" in one.finish().out.splitlines()[-1]
    until(lambda: "sweep.sealed" in whole.out)
    whole.send_signal(signal.SIGINT)
    followed = json.loads(whole.finish().out)
    assert followed == project.rows("log")[: len(followed)]
