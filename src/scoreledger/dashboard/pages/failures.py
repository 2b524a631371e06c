"""The page of failures: each agent's categories in the order to fix them, with evidence."""

from scoreledger.api import display_names
from scoreledger.dashboard.routes import Context, Page, Pager
from scoreledger.ledger.sql import literals
from scoreledger.projections.remedies import METHOD, remedies


def failures(page: Page) -> Context:
    database, selection = page.database, page.selection
    every = display_names.by_cohort_title(remedies(database, selection).records())
    span, most = page.span(10, 100), len(page.span(50, 200))
    cohorts = every[span.start : span.stop]
    ids = [id_ for _, found in cohorts for one in found for id_ in one["episode_ids"][:most]]
    rows = database.rows(f"FROM failures WHERE episode_id IN ({literals(ids)})").records()
    by_id = {row["episode_id"]: row for row in rows}
    for one in (one for _, found in cohorts for one in found):
        one["shown"] = [by_id[id_] for id_ in one["episode_ids"][:most]]
    [(forks,)] = database.rows(f"""
        SELECT count(failure_category) FROM episodes
        WHERE {selection.condition} AND fork_of IS NOT NULL AND NOT excluded
    """).values
    return {
        "cohorts": cohorts,
        "others": forks,
        "method": METHOD,
        "rules_problem": database.own_rules.problem,
        "pager": Pager(span, len(every), "agent"),
    }
