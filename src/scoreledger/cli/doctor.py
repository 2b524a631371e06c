"""The command that checks this machine and the lab."""

import typer

from scoreledger.cli import options as o


def doctor(lab: o.Lab = o.DEFAULT_LAB, output: o.Output = o.Format.TABLE) -> None:
    """Check this machine and the lab."""
    from scoreledger.cli.checks import run_checks
    from scoreledger.cli.formats import show
    from scoreledger.ledger.host.remote import lab_at
    from scoreledger.projections.rows import Rows

    findings = list(run_checks(lab_at(lab)))
    show(Rows(("check", "status", "detail"), findings), output)
    if any(finding.status == "fail" for finding in findings):
        raise typer.Exit(1)
