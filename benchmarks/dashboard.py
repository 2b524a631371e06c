"""How fast the dashboard opens in Chromium on a large lab, and how soon it shows a verdict.

python -m benchmarks.dashboard [LAB]

It makes the large lab, unless LAB is one that `benchmarks.large_lab` wrote.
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
from tests.support.dashboard import chromium
from tests.support.project import Project

SCORELEDGER = (sys.executable, "-m", "scoreledger")
RUNS = 5
VERDICTS = 20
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
    """From the moment that the agent sends a submission, on the overview."""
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


def main(lab=None):
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        if lab is None:
            asyncio.run(write_lab(LabFolder(lab := Path(folder, "large")), 10_000, 100))
        with chromium() as browser:
            page = browser.new_page()
            time_opening(page, lab)
            time_verdicts(page, Project(Path(folder, "small")), "a new lab")


if __name__ == "__main__":
    main(*sys.argv[1:])
