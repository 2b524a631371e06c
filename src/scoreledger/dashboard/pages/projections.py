"""The page of the lab's custom projections."""

from scoreledger.dashboard.routes import Context, Page, Pager


def projections(page: Page) -> Context:
    only = page.route.table
    span = page.span(200 if only else 20, 500)
    found, problems = page.report.projections(span, only)
    tables = [
        {"name": one.name, "rows": one.rows, "pager": Pager(span, one.total, "row")}
        for one in found
    ]
    return {"tables": tables, "problems": problems}
