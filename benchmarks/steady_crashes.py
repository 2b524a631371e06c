"""steady, killed twice at every turn:  python -m benchmarks.steady_crashes

Once while the model is being asked, and once at a random moment after it has answered. Its
requests, score and tokens must be those of an undisturbed episode.
"""

import argparse
import itertools
import queue
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.machine import describe_machine
from tests.support import processes
from tests.support.chat import STALL, call, calls, replies_in, run, streaming_model
from tests.support.project import Project
from tests.support.sandboxes import Ground

SCRIPT = [
    run("echo -n 1 >> count"),
    call("submit", path="count"),
    calls(*[("run_command", {"command": f"echo -n {digit} >> count"}) for digit in (2, 3)]),
    call("write_file", path="more.py", content="open('count', 'a').write('4')"),
    run("python3 more.py; cat count"),
    call("finish"),
    call("submit", path="count"),
    call("finish", outputs=["count"], verification_command="grep 1234 count"),
]
LONGEST_DELAY_SEC = 0.25  # about a turn


def episode(chance):
    """Returns the episode's requests and its result. With no `chance`, nothing is killed."""
    kills, asked = queue.Queue(), [0] * len(SCRIPT)

    def reply_to(request):
        asked[turn := replies_in(request)] += 1
        if chance and asked[turn] <= 2:
            kills.put(0 if asked[turn] == 1 else chance.uniform(0, LONGEST_DELAY_SEC))
        return STALL if chance and asked[turn] == 1 else SCRIPT[turn]

    with tempfile.TemporaryDirectory() as folder, streaming_model(reply_to) as (url, requests):
        project = Project(Path(folder))
        flags = ["--agent=steady", "--model=openai/scripted", "--env=bubblewrap"]
        flags += [f"--agent-arg=base_url={url}", "--agent-arg=max_steps=9"]
        command = project.start("run", Ground(project).task(), *flags)
        while command.is_running:
            with suppress(queue.Empty):
                time.sleep(kills.get(timeout=0.1))
                command.kill()
                while not kills.empty():
                    kills.get()
                command = project.start("resume")
        command.finish()
        row = project.episode()
        replies = project.column("SELECT count(*) FROM agent_events WHERE type = 'llm.end'")
        assert not processes.leftovers(project.root)
    result = {name: row[name] for name in ("reward", "used_n_submissions", "used_n_total_tokens")}
    distinct = [request for request, _ in itertools.groupby(requests)]
    return distinct, result | {"replies": replies[0]}, row["resumes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print(describe_machine())
    expected_requests, expected, _ = episode(None)
    requests, result, resumes = episode(random.Random(parser.parse_args().seed))
    same = sum(ours == theirs for ours, theirs in zip(requests, expected_requests, strict=False))
    print(f"undisturbed: {expected}\nafter {resumes} resumes: {result}")
    print(f"{same} of {len(requests)} distinct requests are the undisturbed episode's")
    raise SystemExit((requests, result) != (expected_requests, expected))


if __name__ == "__main__":
    main()
