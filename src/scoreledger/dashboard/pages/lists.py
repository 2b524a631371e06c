"""The pages that are lists: of episodes, of failures, and of the lab's custom projections."""

from collections.abc import Sequence

from scoreledger.api import display_names
from scoreledger.dashboard.page_context import Context, Page, Pager
from scoreledger.dashboard.pages.evidence import locate_evidence
from scoreledger.dashboard.pages.search import contains
from scoreledger.ledger.sql import identifier, literal, literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.ranking import episodes_of, rankings
from scoreledger.projections.remedy_ranking import METHOD, remedies_by_headline
from scoreledger.projections.report import BUDGET
from scoreledger.projections.selection import Selection


def episodes(page: Page) -> Context:
    route, span = page.route, page.span(100, 2000)
    equal = {"task": route.task, "agent": route.agent, "model": route.model, "status": route.status}
    database, selection = page.database, page.selection
    variant_of = display_names.variant_among(_agent_variants(database, selection))
    if route.cohort:
        ranking = next(
            (one for one in rankings(database, selection) if one.id == route.board), None
        )
        selection = selection._replace(episodes=episodes_of(database, route.cohort, ranking))
    tests = [f"{identifier(name)} = {literal(value)}" for name, value in equal.items() if value]
    if route.category:  # as under Failures
        tests += [f"failure_category = {literal(route.category)}", "NOT excluded", "NOT superseded"]
    if route.q:
        tests.append(contains("task", route.q))
    rows, total = episode_rows(database, selection, tests, span)
    for row in rows:
        row["variant"] = variant_of(row)
    [choices] = database.rows(f"""
        SELECT list(DISTINCT task ORDER BY task) AS task,
            list(DISTINCT agent ORDER BY agent) AS agent,
            list(DISTINCT model ORDER BY model) AS model,
            list(DISTINCT status ORDER BY status) AS status,
            list(DISTINCT failure_category ORDER BY failure_category) AS category
        FROM episodes WHERE {selection.condition}
    """).records()
    return {"rows": rows, "choices": choices, "pager": Pager(span, total, "episode")}


def episode_rows(
    database: Database, selection: Selection, tests: Sequence[str], span: range
) -> tuple[list[Record], int]:
    """Returns the episodes in `span` that meet `tests`, and how many there are in all."""
    rows = database.rows(f"""
        SELECT * EXCLUDE (detail), count(*) OVER () AS total
        FROM episodes WHERE {" AND ".join([selection.condition, *tests])}
        ORDER BY status <> 'running', sweep, stream, position, task, agent, model, planned_at,
            {", ".join(BUDGET)}, attempt, episode_id
        LIMIT {len(span)} OFFSET {span.start}
    """).records()
    return rows, rows[0]["total"] if rows else 0


def _agent_variants(database: Database, selection: Selection) -> list[Record]:
    return database.rows(f"""
        SELECT DISTINCT agent, model, agent_digest, settings, tags
        FROM episodes WHERE {selection.condition}
    """).records()


def failures(page: Page) -> Context:
    database, selection = page.database, page.selection
    every = display_names.by_headline_title(remedies_by_headline(database, selection).records())
    agents, pager = page.paginate(every, (10, 100), "agent")
    categories, most = [one for _, own in agents for one in own], len(page.span(50, 200))
    ids = [id_ for one in categories for id_ in one["episode_ids"][:most]]
    rows = database.rows(f"FROM failures WHERE episode_id IN ({literals(ids)})").records()
    if page.is_live:
        locate_evidence(database, rows)
    by_id = {row["episode_id"]: row for row in rows}
    for one in categories:
        one["shown"] = [by_id[id_] for id_ in one["episode_ids"][:most]]
    [(forks,)] = database.rows(f"""
        SELECT count(failure_category) FROM episodes
        WHERE {selection.condition} AND fork_of IS NOT NULL AND NOT excluded
    """).values
    return {
        "agents": agents,
        "others": forks,
        "method": METHOD,
        "rules_problem": database.own_rules.problem,
        "pager": pager,
    }


def projections(page: Page) -> Context:
    only = page.route.table
    span = page.span(200 if only else 20, 500)
    found, problems = page.report.projections(span, only)
    tables = [
        {"name": one.name, "rows": one.rows, "pager": Pager(span, one.total, "row")}
        for one in found
    ]
    bundled = page.database.custom.bundled
    queries = {name: sql for name, sql in bundled.items() if only in (None, name)}
    return {"tables": tables, "problems": problems, "bundled": queries}
