"""The pages of rows: failures, episodes and users' own projections."""

from itertools import groupby

from scoreledger.api import labels
from scoreledger.api.labels import cohort_titles
from scoreledger.dashboard.pages.episode import agent_variants, episode_page, of_cohort
from scoreledger.dashboard.routes import Context, Page, Pager
from scoreledger.errors import InputError
from scoreledger.ledger.sql import literals
from scoreledger.projections.remedies import METHOD, remedies


def failures(view: Page) -> Context:
    database, selection = view.database, view.selection
    ranked = remedies(database, selection).records()
    titled = groupby(zip(cohort_titles(ranked), ranked, strict=True), lambda pair: pair[0])
    every = [(title, [record for _, record in group]) for title, group in titled]
    span, most = view.span(10, 100), len(view.span(50, 200))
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


def episodes(view: Page) -> Context:
    route, span = view.route, view.span(100, 2000)
    equal = {"task": route.task, "agent": route.agent, "model": route.model}
    equal |= {"failure_category": route.category, "status": route.status}
    database, selection = view.database, view.selection
    variant_of = labels.variant_among(agent_variants(database, selection))
    if route.cohort:
        selection = of_cohort(database, selection, route.cohort)
    rows, total = episode_page(database, selection, equal, span)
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


def projections(view: Page) -> Context:
    database, only = view.database, view.route.table
    custom = database.narrowed(view.selection)
    if only is not None and only not in custom.files:
        raise InputError(f"the lab has no projection {only!r}")
    span, tables = view.span(200 if only else 20, 500), []
    for name in filter(custom.make, [only] if only else custom.names):
        query = custom.query(name)
        try:
            rows = database.rows(f"{query} LIMIT {len(span)} OFFSET {span.start}")
            [(total,)] = database.rows(f"SELECT count(*) FROM ({query})").values
        except InputError as error:
            custom.problems[name] = f"{name}: {error}"
            continue
        tables.append({"name": name, "rows": rows, "pager": Pager(span, total, "row")})
    return {"tables": tables, "problems": list(custom.problems.values())}
