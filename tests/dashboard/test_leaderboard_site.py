"""The site that `leaderboard build` makes, in a real browser."""

import json
import shlex
import shutil

import pytest

from tests.support.boards import Maintainer
from tests.support.dashboard import CHROMIUM, chromium
from tests.support.forking import start_fork_server
from tests.support.project import Project
from tests.support.sandboxes import needs_bubblewrap

HOSTILE = '<img src=x onerror="document.title=1">' + "W" * 120
BUILD = ("leaderboard", "build", "submissions", "--rules", "rules.toml", "--output")
TASKS = [f"task-{n}" for n in range(7)] + ["<b>task"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    start_fork_server()
    project = Project(tmp_path_factory.mktemp("board"))
    maintainer = Maintainer(project, plain=True, tasks=TASKS)
    maintainer.rule("evidence", "signed = false")
    maintainer.job("submissions/ada/good", [1] * 7 + [[1, 0]], agent="good").finish()
    maintainer.job("submissions/close", [1] * 6 + [0, [1, 0]], agent=HOSTILE).finish()
    maintainer.job("submissions/<i>poor", [0] * 7 + [[1, 0]], agent="poor").finish()
    maintainer.job("submissions/short", [1] * 8, attempts=1).finish()
    project.write("submissions/junk.zip", "junk")
    project.write("submissions/README.md", "Put entries here.")
    (project.root / "submissions/link.zip").symlink_to(maintainer.path)
    project.write("site/CNAME", "kept")
    return project, {one["entry"]: one for one in project.rows(*BUILD, "site")}


def test_only_accepted_entries_are_ranked(built):
    project, rows = built
    ranks = {name: (one["rank"], one["best_rank"], one["worst_rank"]) for name, one in rows.items()}
    assert ranks == {
        "ada/good": (1, 1, 2),
        "close": (2, 1, 2),
        "<i>poor": (3, 3, 3),
        **dict.fromkeys(("junk", "link", "short"), (None, None, None)),
    }
    assert (rows["ada/good"]["score"], rows["ada/good"]["cost_usd"]) == (15 / 16, 0.25)
    assert "rejected: it fails attempts" in rows["short"]["detail"]
    assert (project.root / "site/CNAME").read_text() == "kept"
    assert len(list((project.root / "site/entries").iterdir())) == 3


def test_it_replaces_nothing_but_an_earlier_site(built):
    project, _ = built
    project.write("home/index.html", "mine")
    assert "not from an earlier build" in project.error(*BUILD, "home")
    assert "a folder of its own" in project.error(*BUILD, ".")


@pytest.mark.skipif(not CHROMIUM, reason="it needs chromium")
@pytest.mark.parametrize("width", [1280, 375])
def test_it_fits_the_screen_and_names_stay_text(built, width):
    project, _ = built
    with chromium() as browser:
        page, asked = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((project.root / "site/index.html").as_uri())
        first = page.locator(".standings tbody tr").first.inner_text()
        assert "93.8%" in first and "1 to 2" in first and "not signed" in first
        assert page.locator(".scatter circle").count() == 3
        assert page.locator(".grid-of-tasks tbody tr", has_text="task-6").inner_text().split() == [
            *("task-6", "2/2", "0/2", "0/2")
        ]
        for link in (None, "close"):
            if link:
                page.locator(".standings").get_by_role("link", name=link).click()
            assert HOSTILE in page.inner_text("main") and "<b>task" in page.inner_text("main")
            assert page.locator("main img, script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(url.startswith("file:") and url.endswith(".html") for url in asked)


@needs_bubblewrap
def test_the_command_on_an_entry_s_page_checks_its_bundle(project):
    Maintainer(project, attempts=1)
    (project.root / "submissions").mkdir()
    project.cli("run", "tasks", *project.local("submit(2.5)"))
    project.cli("export", "--output", "submissions/a 'b'.zip")
    copy = shutil.copy(project.root / "submissions/a 'b'.zip", project.root / "submissions/0.zip")
    said = project.cli(*BUILD, "site").err
    assert "remove the one that is a copy" in said and "0 accepted, 2 left out" in said
    copy.unlink()
    project.cli(*BUILD, "site")
    [record] = json.loads((project.root / "site/leaderboard.json").read_text())
    page = (project.root / "site" / record["page"]).read_text()
    assert "no sandbox" in page and "recomputed" in page
    command = page.partition("<pre>")[2].partition("</pre>")[0]
    Project(project.root / "site").cli(*shlex.split(command)[1:])

    shutil.rmtree(project.root / "submissions"), (project.root / "submissions").mkdir()
    project.cli(*BUILD, "site")
    assert not list((project.root / "site/entries").iterdir())
    assert "No entry has been accepted" in (project.root / "site/index.html").read_text()


@needs_bubblewrap
def test_where_rewards_are_negative_a_failure_does_not_win(project):
    project.task("tasks/open"), project.task("tasks/floored", no_submission_reward=-100)
    project.cli("leaderboard", "init", "tasks")
    (project.root / "submissions").mkdir()
    for name, code in {"real": "submit(-10)", "idle": "", "broken": "submit('raise')"}.items():
        project.cli("run", "tasks", *project.local(code), "--lab", name, code=None)
        project.cli("export", "--lab", name, "--output", f"submissions/{name}.zip")
    scores = {one["entry"]: one["score"] for one in project.rows(*BUILD, "site")}
    assert scores == {"real": -10, "idle": -55, "broken": -55}
