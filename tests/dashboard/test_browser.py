"""The pages in a real Chromium, as someone goes from one to the next."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.dashboard import MARKUP, shows_as_text, tab_to, viewing
from tests.support.jobs import IDLE_STREAM, Job, turns


@contextmanager
def two_seconds_after(page):
    """By the page's clock, which then stands still. A benchmark times it by a real one."""
    with page.expect_event("requestfinished", lambda request: request.url == page.url):
        page.clock.pause_at(page.evaluate("Date.now() / 1000") + 60)
    yield
    for _ in range(20):
        page.clock.run_for(100)
        page.wait_for_timeout(20)


def test_the_keyboard_leads_from_the_overview_to_an_episodes_evidence(project, page):
    job = Job(project.root / "night")
    job.trial("easy", 1.0)
    job.trial(
        "slow", 0.0, events=[*turns(2), ("agent.end", {"status": "error", "error": IDLE_STREAM})]
    )
    project.cli("import", job.finish())
    [id_] = [row["episode_id"] for row in project.rows("failures")]
    project.cli("report", "--format", "html", "--output", "report.html")
    with viewing(project) as dashboard:
        for start in (dashboard.login, (project.root / "report.html").as_uri()):
            page.goto(start)
            expect(page.locator(".leaderboard .mean").first).to_have_text("100.0%")
            expect(page.locator(".leaderboard").first).to_contain_text("50.0% as Harbor counts it")
            for stop, heading in (("See why", "Failures"), ("provider", None), (id_[:6], "slow")):
                tab_to(page, stop)
                page.keyboard.press("Enter")
                if heading:
                    expect(page.get_by_role("heading", level=1)).to_have_text(heading)
            evidence = page.locator("[data-key=evidence]:visible")
            expect(evidence).to_contain_text(IDLE_STREAM)
            expect(evidence).to_contain_text("agent/agent-runtime.jsonl:")
            expect(page.locator(".timeline:visible")).to_contain_text("make step1")
            expect(page.locator(".verdict.good:visible")).to_contain_text("Verified")
            page.set_viewport_size({"width": 360, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_verdict_arrives_on_an_open_page_and_all_markup_stays_text(project, page):
    task, tag = project.task(), f"note={MARKUP.format('tag')}"
    answer = {"reward": 0.8125, "reason": MARKUP.format("reason")}
    page.clock.install()
    with viewing(project) as dashboard:
        page.goto(dashboard.login)
        expect(page.locator("main")).to_contain_text("run circle-packing --fake --lab lab")
        with project.puppet(task, "--tag", tag) as agent:
            agent.submit(0.25)
            page.get_by_role("region", name="Running now").get_by_role("link").click()
            expect(page.locator(".plot svg").first).to_be_visible()
            expect(page.locator(".verdict.good")).to_be_visible()
            page.get_by_role("link", name="Oldest first").focus()
            with two_seconds_after(page):
                agent.submit(f"return {json.dumps(answer)} # {MARKUP.format('submission')}")
            expect(page.locator(".timeline")).to_contain_text("0.8125")
            page.clock.resume()
            expect(page.get_by_role("link", name="Oldest first")).to_be_focused()
        shows_as_text(page, "tag")
        page.get_by_role("link", name="Submission 1").click()
        for what in ("reason", "submission"):
            shows_as_text(page, what)
        expect(page.locator(".diff del")).to_contain_text("0.25")
        page.goto(f"{dashboard.url}curves?by=note&token={dashboard.token}")
        expect(page.locator(".plot svg").first).to_be_visible()
    expect(page.locator("#connection")).to_contain_text("Not current")

    project.cli("report", "--format", "html", "--by", "note", "--output", "report.html")
    page.goto((project.root / "report.html").as_uri())
    shows_as_text(page, "tag")
    page.get_by_role("link", name="Anytime").click()
    expect(page.locator(".current .plot svg").first).to_be_visible()
    page.get_by_role("link", name="Episodes").first.click()
    page.locator(".current tbody a").click()
    page.get_by_role("link", name="Submission 1").click()
    for what in ("reason", "submission"):
        shows_as_text(page, what)
