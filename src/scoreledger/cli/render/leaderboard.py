"""Prints what `leaderboard check` and `leaderboard build` found."""

import shutil
import textwrap

from scoreledger.api.leaderboard.check import CheckResult
from scoreledger.api.leaderboard.standings import STANDING_COLUMNS, Standings
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import as_markdown, is_for_people, say, show, table_of
from scoreledger.projections.leaderboard.entry import RuleResult
from scoreledger.projections.query_result import Rows
from scoreledger.text import dollars, interval, printable, score

_NARROWEST_DETAIL = 40


def show_check(checked: CheckResult, output: Format) -> None:
    lines: list[tuple[str, str, str]] = [one[:3] for one in checked.rules]
    if output == Format.TABLE:
        lines = _wrapped(checked.rules)
    show(
        Rows(RuleResult._fields, checked.rules),
        output,
        for_people=Rows(RuleResult._fields[:3], lines),
    )
    if output == Format.MARKDOWN:
        print(f"\n**{as_markdown(_verdict(checked))}**")
    elif output == Format.TABLE:
        print(f"\n{_verdict(checked)}")
    else:
        say(_verdict(checked))


def show_standings(standings: Standings, output: Format) -> None:
    records = [one.record() for one in standings.ranked]
    for name, checked in standings.refused.items():
        why = f"{_verdict(checked)} ({_deciding(checked)[0].detail})"
        records.append(
            dict.fromkeys(STANDING_COLUMNS)
            | {"entry": name, "result": checked.outcome, "detail": why}
        )
    if not is_for_people(output):
        show(Rows.of(STANDING_COLUMNS, records), output)
        return
    lines = [
        {
            "rank": one.rank,
            "possible ranks": " to ".join(map(str, dict.fromkeys((one.best_rank, one.worst_rank)))),
            "entry": one.name,
            "score": score(one.score.mean, is_share=standings.is_share),
            "95% if run again": one.score.rerun
            and interval(*one.score.rerun, is_share=standings.is_share),
            "cost": None if one.score.cost_usd is None else dollars(one.score.cost_usd),
            "never submitted": len(one.unsubmitted) or None,
        }
        for one in standings.ranked
    ]
    if lines:
        show(table_of(lines), output)
    for record in records[len(lines) :]:
        say(f"{record['entry']} is {record['detail']}")


def _verdict(checked: CheckResult) -> str:
    if checked:
        return "accepted: every rule passes"
    names = ", ".join(one.rule for one in _deciding(checked))
    return (
        f"rejected: it fails {names}"
        if checked.outcome == "rejected"
        else f"not proved: it leaves {names} undecided"
    )


def _deciding(checked: CheckResult) -> list[RuleResult]:
    worst = "fail" if checked.outcome == "rejected" else "unknown"
    return [one for one in checked.rules if one.result == worst]


def _wrapped(rules: list[RuleResult]) -> list[tuple[str, str, str]]:
    before = max(len(one.rule) for one in rules) + len("  unknown  ")
    width = max(shutil.get_terminal_size((120, 0)).columns - before, _NARROWEST_DETAIL)
    lines = []
    for one in rules:
        first, *more = textwrap.wrap(
            printable(one.detail), width, break_long_words=False, break_on_hyphens=False
        ) or [""]
        lines += [(one.rule, one.result, first), *(("", "", line) for line in more)]
    return lines
