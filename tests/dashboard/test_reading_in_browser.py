"""Transcripts, search and the review queue, in a real Chromium."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.calls import Client
from tests.support.dashboard import MARKUP, shows_as_text, tab_to, viewing
from tests.support.forking import start_fork_server
from tests.support.jobs import DEAD_MIRROR, IDLE_STREAM, Job, trajectory, turns
from tests.support.project import Project
from tests.support.provider import Says, provider, running
from tests.support.replays import Publisher

WORK = [(f"make part{n}", f"built part{n}\nwith no warnings") for n in range(120)]
HUGE = "a line of output\n" * 9000 + "the needle\n" + "a line of output\n" * 9000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Turn N of WORK is step N + 2."""
    start_fork_server()
    project = Project(tmp_path_factory.mktemp("reading"))
    job = Job(project.root / "night")

    def trial(task, reward, steps, **more):
        job.trial(task, reward, files={"agent/trajectory.json": trajectory(steps)}, **more)

    trial("build", 1.0, WORK)
    trial("build", 0.0, [*WORK[:60], (WORK[60][0], "disk full"), ("give up", "")], attempt=1)
    trial("noisy", 1.0, [(MARKUP.format("command"), MARKUP.format("output")), ("cat log", HUGE)])
    trial("peek", 1.0, [*WORK[:70], ("cat /solution/solve.sh", "echo 42 > answer")])
    trial("mirror", 0.0, WORK[:1], stdout="filler\n" * 300 + DEAD_MIRROR)
    error = ("agent.end", {"status": "error", "error": IDLE_STREAM})
    job.trial("stalled", 0.0, events=[*turns(3), error])
    job.trial("silent", 1.0)
    job.trial("torn", 1.0, events=turns(1, output="torn"), files={"agent/trajectory.json": "{"})
    project.cli("import", job.finish())
    rows = project.rows("sql", "SELECT task, episode_id FROM episodes ORDER BY reward")
    ids = {row["task"]: row["episode_id"] for row in rows}
    with viewing(project) as dashboard:
        yield SimpleNamespace(project=project, dashboard=dashboard, ids=ids)


def test_a_transcript_is_read_by_keyboard_and_any_step_has_a_link(site, page):
    site.dashboard.open(page, f"episode?id={site.ids['build']}")
    tab_to(page, "Transcript")
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_count(50)
    expect(page.locator(".about")).to_contain_text("121 steps")
    for key in "jjjk":
        page.keyboard.press(key)
    turn = page.locator(".turn:focus-within")
    expect(turn.locator(".step")).to_have_text(
        re.compile(r"Step 2\s+\+1s\s+model-1\s+1,000 in\s+20 out\s+\$0.25")
    )
    expect(turn.get_by_text("with no warnings")).to_be_hidden()
    tab_to(page, "Output")
    page.keyboard.press("Enter")
    expect(turn.get_by_text("with no warnings")).to_be_visible()
    page.get_by_role("button", name="Unfold all").click()
    expect(page.locator(".turn details[open]")).to_have_count(49)

    page.keyboard.press("/")
    page.keyboard.type("BUILT PART99\n")
    page.locator(".matches").get_by_role("link", name="step 101").click()
    expect(page.locator(".turn.named mark")).to_be_in_viewport()
    page.get_by_role("link", name="Step 110", exact=True).click()
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator(".turn.named").get_by_text("make part108")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator(".turn:focus-within")).to_contain_text("Step 111")
    page.get_by_role("link", name="← Previous").first.click()
    expect(page.locator(".pager").first).to_contain_text("100 of 121 turns")
    page.get_by_role("link", name="Ending").click()
    expect(page.locator(".ending").get_by_text("2 passed in 0.31s")).to_be_in_viewport()
    assert (
        "has no step 500" in site.dashboard.ask(f"transcript?id={site.ids['build']}&step=500").words
    )


def test_text_stays_text_and_a_huge_output_comes_in_parts(site, page):
    site.dashboard.open(page, f"transcript?id={site.ids['noisy']}&q=img")
    for what in ("command", "output"):
        shows_as_text(page, what)
    assert len(page.content()) < 30_000
    page.get_by_label("Find").fill("needle")
    page.keyboard.press("Enter")
    page.locator(".matches").get_by_role("link", name="output of bash").click()
    expect(page.locator(".pager").first).to_contain_text("Part 2 of 4")
    expect(page.locator("mark")).to_have_text("needle")
    page.get_by_role("link", name="First").first.click()
    parts = []
    for number in range(1, 5):
        expect(page.locator(".pager").first).to_contain_text(f"Part {number} of 4")
        parts.append(page.locator(".card pre").text_content())
        if number < 4:
            page.get_by_role("link", name="Next →").first.click()
    assert "".join(parts) == HUGE
    for name in ("search", f"transcript?id={site.ids['noisy']}"):
        odd = site.dashboard.get(f"{name}{'&' if '?' in name else '?'}q=%27%29%25%5C%00%3Cb%3E(")
        assert "<b>(" not in odd.text


def test_a_transcript_says_what_it_lacks(site, page):
    for task, said in (("silent", "It has no transcript"), ("torn", "A part is missing")):
        site.dashboard.open(page, f"transcript?id={site.ids[task]}")
        expect(page.locator("main")).to_contain_text(said)


def test_two_attempts_are_read_side_by_side(site, page):
    site.dashboard.open(page, f"transcript?id={site.ids['build']}")
    page.get_by_label("Beside", exact=False).last.select_option(index=1)
    page.get_by_role("button", name="Show").click()
    page.get_by_role("link", name="turn 62").click()
    left, right = (page.locator("#turn-62 .card").nth(side) for side in (0, 1))
    expect(page.locator("#turn-62 .likeness")).to_contain_text("other output")
    expect(page.locator("#turn-63 .likeness")).to_contain_text("different")
    expect(left).to_contain_text("built part60")
    expect(right).to_contain_text("disk full")
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_failures_evidence_opens_at_its_step_or_its_line(site, page):
    for category, link, place, words in (
        ("provider", "step 4", ".turn.named", "make step2"),
        ("verifier", "verifier/test-stdout.txt:", "mark:target", "command not found|mirror|curl"),
    ):
        site.dashboard.open(page, "failures")
        opened = page.locator(".category", has=page.get_by_text(category, exact=True))
        opened.locator("summary").click()
        opened.get_by_role("link", name=link).click()
        expect(page.locator(place)).to_contain_text(re.compile(words))
        expect(page.locator(place)).to_be_in_viewport()


def test_search_finds_tasks_and_steps(site, page):
    site.dashboard.open(page, "search")
    page.get_by_label("Task or text").fill("Buil")
    page.keyboard.press("Enter")
    expect(page.locator("[data-key=tasks]")).to_contain_text("build 2 episodes")
    expect(page.locator("[data-key=messages] h2")).to_have_text("251 messages in 4 episodes")
    page.get_by_label("Task or text").fill("part69")
    page.locator("[name=role]").select_option("command")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("[data-key=messages] h2")).to_have_text("2 messages in 2 episodes")
    page.get_by_role("link", name="step 71").first.click()
    expect(page.locator(".turn.named mark").first).to_be_in_viewport()


def test_the_queue_leads_to_a_flags_step_and_its_commands_work(site, page):
    site.dashboard.open(page)
    page.get_by_role("link", name="1 flagged").click()
    expect(page.locator("[data-key=unreviewed]")).to_contain_text("silent")
    page.get_by_role("link", name="step 72").click()
    expect(page.locator(".turn.named .notice")).to_contain_text("read_solution")
    expect(page.locator(".turn.named .notice")).to_be_in_viewport()
    page.go_back()
    for label, count in (("harmless", "Dismissed (1)"), ("cheated", "Upheld (1)")):
        shown = page.locator(".suggested", has_text=label).locator("pre").inner_text()
        site.project.cli(*(command := shlex.split(shown)[1:]))
        expect(page.get_by_role("link", name=count)).to_be_visible()
        expect(page.locator("main")).to_contain_text("No flag is open")
        assert "step 72" not in site.dashboard.ask("failures").words
        site.project.cli(*command, "--undo")
        expect(page.get_by_role("link", name="Open (1)")).to_be_visible()


@pytest.mark.thorough
def test_submissions_and_a_resume_stand_between_the_turns(project, page):
    def say(puppet, *said):
        roles = ("user", "assistant")
        messages = [{"role": roles[n % 2], "content": one} for n, one in enumerate(said)]
        body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
        assert Client.of(puppet.env).send("/v1/chat/completions", body).status == 200

    with provider(lambda call: Says(f"Reply {len(call.body['messages'])}")) as model:
        project.env |= model.variables
        first = project.start_puppet("run", project.task(), "--model", "openai/gpt-4o")
        say(first, "Begin")
        first.submit(3)
        first.command.kill()
        second = project.resume_puppet()
        with viewing(project) as dashboard:
            dashboard.open(page, "episodes")
            page.locator("tbody a").click()
            page.get_by_role("link", name="Transcript").click()
            expect(page.locator(".turn")).to_have_count(2)
            say(second, "Begin", "Reply 1", "Go on")
            second.submit(5)
            second.finish()
            order = ["Begin", "Reply 1", "Submission 0 scored 3", "Crash", "Resumed", "Go on"]
            order += ["Reply 3", "Submission 1 scored 5", "Reward 5"]
            expect(page.locator(".message, .event, .ending h2")).to_contain_text(order)
            expect(page.locator(".step").last).to_contain_text(
                re.compile(r"in\s.* out\s.*\$.*took", re.S)
            )


@pytest.mark.thorough
def test_a_fork_is_read_beside_the_episode_that_it_replays(project, page):
    publisher = Publisher(project)
    publisher.task("answer", "echo first", "echo second", "echo 41 > answer")
    with publisher.model() as model:
        project.cli("sweep", publisher.sweep())
        [source] = project.rows("sql", "SELECT episode_id FROM episodes")
        model.script = running("never asked", "never asked", "echo 42 > answer")
        project.cli("fork", source["episode_id"], "--at-call", "2")
    with viewing(project, "--replay") as dashboard:
        dashboard.open(page, "episodes")
        expect(page.locator(".basis")).to_contain_text("0 recomputed, 2 replayed, 0 only reported")
        page.locator("tbody tr", has_text="fork of").get_by_role("link").click()
        expect(page.locator("[data-key=proof]")).to_contain_text("reproduced")
        page.get_by_role("link", name="Read side by side").click()
        page.locator("[data-key=difference] a").click()
        expect(page.locator(".turn:target .card")).to_contain_text(["echo 42", "echo 41"])


@pytest.mark.thorough
def test_an_episode_is_read_beside_its_replay(project, page):
    publisher = Publisher(project)
    publisher.task("answer", "echo first", "echo token $RANDOM$RANDOM", "echo 42 > answer")
    publisher.run()
    [episode] = project.rows("sql", "SELECT episode_id FROM episodes")
    with viewing(project, "--replay") as dashboard:
        dashboard.open(page, f"episode?id={episode['episode_id']}")
        page.get_by_role("link", name="Read it beside its replay").click()
        expect(page.locator(".likeness .tag")).to_have_text(
            ["the same", "the same", "other output", "the same", "the same"]
        )
        expect(page.locator("#ending h2")).to_have_text(["Reward 1", "Reward 1"])
