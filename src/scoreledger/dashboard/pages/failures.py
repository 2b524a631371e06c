"""The page of failures: each agent's categories in the order to fix them, with evidence."""

from scoreledger.api import display_names
from scoreledger.dashboard.routes import Context, Page
from scoreledger.ledger.sql import literals
from scoreledger.projections.remedies import METHOD, remedies


def failures(page: Page) -> Context:
    database, selection = page.database, page.selection
    every = display_names.by_headline_title(remedies(database, selection).records())
    agents, pager = page.paginate(every, (10, 100), "agent")
    categories, most = [one for _, own in agents for one in own], len(page.span(50, 200))
    ids = [id_ for one in categories for id_ in one["episode_ids"][:most]]
    rows = database.rows(f"FROM failures WHERE episode_id IN ({literals(ids)})").records()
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
