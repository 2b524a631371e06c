"""How fast the dashboard opens a large lab and a long transcript, and how soon it shows a verdict.

    python -m benchmarks.dashboard [LAB | --small]

Each page is timed in Chromium, with a warm cache, as a median of five. The benchmark makes the
large lab, unless LAB is one that `benchmarks.large_lab` wrote. --small leaves it out.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.large_lab import write_lab
from benchmarks.machine import describe_machine, measured
from scoreledger.dashboard.page_context import SECTIONS
from scoreledger.lab.folder import LabFolder
from tests.support.calls import agent_with_model
from tests.support.dashboard import chromium
from tests.support.jobs import Job, trajectory
from tests.support.project import Project

SCORELEDGER = (sys.executable, "-m", "scoreledger")
RUNS = 5
VERDICTS = 20
TURNS = 2000
WATCH = """(text) => { window.cameAt = new Promise((resolve) => new MutationObserver(
    () => document.body.textContent.includes(text) && resolve(Date.now() / 1000)
).observe(document.body, { subtree: true, childList: true, characterData: true })) }"""


@contextmanager
def served(lab):
    with subprocess.Popen(
        [*SCORELEDGER, "view", "--lab", lab], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def load(page, url):
    """Seconds until the page is loaded, and its first chart is drawn."""
    began = time.perf_counter()
    assert page.goto(url).ok
    if page.locator(".plot").count():
        page.locator(".plot svg").first.wait_for()
    return time.perf_counter() - began


def tell(name, seconds):
    print(
        f"{name}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s", flush=True
    )


def time_opening(page, lab):
    measured(*SCORELEDGER, "report", "--lab", lab)  # builds the cache
    baseline, launches = [], []
    for _ in range(RUNS):
        baseline.append(measured(*SCORELEDGER, "report", "--lab", lab)[0])
        began = time.perf_counter()
        with served(lab) as url:
            load(page, url)
            launches.append(time.perf_counter() - began)
            assert "1,000,000" in page.locator(".tiles").inner_text()
    tell("baseline: report", baseline)
    tell("from starting view to the overview", launches)
    with served(lab) as url:
        page.goto(url)
        url = page.url  # without the token
        page.goto(url + "episodes")
        episode = page.locator("tbody a").first.get_attribute("href")
        for address in (*SECTIONS, episode):
            tell(address, [load(page, url + address) for _ in range(RUNS)])
    seconds, _, printed = measured(*SCORELEDGER, "report", "--lab", lab, "--format", "html")
    print(f"report --format html: {seconds:.1f} s, {len(printed) / 1e6:.1f} MB")


def time_verdicts(page, project, name):
    """Times a verdict from the agent's submission until the overview shows it."""
    delays = []
    with served(project.lab) as url, project.puppet(project.task()) as agent:
        page.goto(url)
        for number in range(VERDICTS):
            score = f"0.7{number:02}1"
            page.evaluate(WATCH, score)
            time.sleep(number * 0.037)  # so as not to keep step with the page's asking
            sent_at = time.time()
            agent.submit(score)
            delays.append(page.evaluate("window.cameAt") - sent_at)
    tell(f"a new verdict, in {name}", delays)


def time_kills(page, project):
    """From SIGKILL until the page shows it, while another run keeps the judge running."""
    delays = []
    with served(project.lab) as url, project.puppet(project.task()):
        page.goto(url)
        page.goto(page.url + "episodes")
        for number in range(RUNS):
            killed = project.start_puppet("run", project.task(f"killed{number}"))
            page.locator("tbody .status.running").nth(1).wait_for()
            began = time.perf_counter()
            killed.command.kill()
            page.locator("tbody .status.interrupted").nth(number).wait_for(timeout=60_000)
            delays.append(time.perf_counter() - began)
    tell("a killed run", delays)


def time_transcripts(page, project):
    """From asking for a page until its step is on screen. The first time is one of the five."""
    job, output = Job(project.root / "night"), "".join(f"line {n} of it\n" for n in range(100))
    turns = [(f"make part{n}", f"part{n}\n{output}") for n in range(TURNS)]
    for task, steps in (("long", turns), ("again", turns[::-1])):
        job.trial(task, 1.0, files={"agent/trajectory.json": trajectory(steps)})
    project.cli("import", job.finish())
    with agent_with_model(project) as (_, client):
        huge_output = {"role": "tool", "content": "a line of text\n" * 3_333_334}
        assert client.ask(messages=[{"role": "user", "content": "Go"}, huge_output]).status == 200
    ids = {one["task"]: one["episode_id"] for one in project.rows("sql", "FROM episodes")}
    long, again, huge = ids["long"], ids["again"], ids["numbers"]
    project.cli("export", "--output", bundle := project.root / "scores.zip")
    addresses = {
        f"a transcript of {TURNS:,} turns": (f"transcript?id={long}", ".turn"),
        "its last step": (f"transcript?id={long}&step={TURNS + 1}", ".turn.named"),
        "a search in it": (f"transcript?id={long}&q=part1234", ".matches li"),
        "it beside another": (f"transcript?id={long}&beside={again}", ".turn"),
        "a transcript with an output of 50 MB": (f"transcript?id={huge}", ".turn"),
        "a part of that output": (f"text?id={huge}&message=1", "[rel=next]"),
    }
    for name, place in (("a lab", project.lab), ("a bundle", bundle)):
        with served(place) as url:
            root, _, token = url.partition("?")
            for what, (address, selector) in addresses.items():
                seconds = []
                for _ in range(RUNS):
                    page.goto("about:blank")
                    began = time.perf_counter()
                    assert page.goto(f"{root}{address}&{token}").ok
                    page.locator(selector).first.wait_for()
                    seconds.append(time.perf_counter() - began)
                tell(f"{what}, in {name}", seconds)


def main(lab=None):
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        if lab is None:
            asyncio.run(write_lab(LabFolder(lab := Path(folder, "large")), 10_000, 100))
        with chromium() as browser:
            page = browser.new_page()
            if lab != "--small":
                time_opening(page, lab)
            time_transcripts(page, Project(Path(folder, "transcripts")))
            time_verdicts(page, Project(Path(folder, "small")), "a new lab")
            time_kills(page, Project(Path(folder, "killed")))


if __name__ == "__main__":
    main(*sys.argv[1:])
