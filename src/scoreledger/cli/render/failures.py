"""Prints why episodes failed: the remedies in order, and then each episode's evidence."""

from scoreledger import text
from scoreledger.api.display_names import by_headline_title
from scoreledger.api.reports import Failures
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import say, show, show_heading, show_paragraph
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record, Rows
from scoreledger.projections.remedy_ranking import METHOD

_EPISODES_SHOWN = 20  # of each category
_EVIDENCE_CHARS = 110
_RETRY = "`scoreledger resume SWEEP --retry` runs again those that were not the agent's fault."


def explain_failures(found: Failures, output: Format, *, summary: bool) -> None:
    """For each agent, its categories in the order to fix them, and then their evidence."""
    if found.without_primary:
        say(
            f"note: for {text.counted(found.without_primary, 'episode')} with several rewards, "
            "this lists only those that fail by all: choose one with --reward NAME"
        )
    if not found.episodes.values:
        say(f"no episode is under {found.category}" if found.category else "no episode has failed")
        return
    by_id = {one["episode_id"]: one for one in found.episodes.records()}
    records = found.categories.records()
    for title, categories in by_headline_title(records):
        _show_remedies(title, categories, output)
        for one in () if summary else categories:
            members = [by_id[id_] for id_ in one["episode_ids"]]
            _show_evidence(one["category"], members, output, is_whole=bool(found.category))
    ranked = {id_ for one in records for id_ in one["episode_ids"]}
    if not summary and (forks := [one for id_, one in by_id.items() if id_ not in ranked]):
        _show_evidence("failed forks", forks, output)
    if any(one["points_high"] is not None for one in records):
        show_paragraph(METHOD, output)
    if any(one["fault"] not in ("agent", "unknown") for one in by_id.values()):
        show_paragraph(_RETRY, output)


def _show_remedies(title: str, categories: list[Record], output: Format) -> None:
    first = categories[0]
    show_heading(f"{title}: {first['scored']} of {first['of_episodes']} scored", output)
    lines = [
        [one["category"], one["episodes"], _fault(one), _points(one), one["remedy"]]
        for one in categories
    ]
    show(Rows(("category", "episodes", "fault of", "points to win", "remedy"), lines), output)
    if any(one["remedy"] and one["points_high"] is None for one in categories):
        why = "too few episodes were scored, or their rewards are all the same"
        show_paragraph(f"The points to win cannot be estimated: {why}.", output)


def _fault(category: Record) -> str:
    if category["undecided"] == category["episodes"]:
        return "unknown"
    return str(category["fault"]) + (
        f"; unknown for {category['undecided']:,}" if category["undecided"] else ""
    )


def _points(category: Record) -> str | None:
    if category["points_high"] is None:
        return None
    low, high = (float(f"{category[end]:.2g}") for end in ("points_low", "points_high"))
    return f"{text.number(low)} to {text.number(high)}"


def _show_evidence(
    title: str, episodes: list[Record], output: Format, *, is_whole: bool = False
) -> None:
    shown = episodes if is_whole else episodes[:_EPISODES_SHOWN]
    hint = "all: --format json" if " " in title else f"all: --category {title}"
    more = f" ({len(shown)} of {len(episodes):,}; {hint})" if len(shown) < len(episodes) else ""
    show_heading(title + more, output)
    lines = []
    for episode in shown:
        names = [short(episode["episode_id"]), episode["task"]]
        for marker in episode["evidence"] if is_whole else episode["evidence"][:1]:
            said = " ".join(marker["text"].split())
            if not is_whole and len(said) > _EVIDENCE_CHARS:
                said = f"{said[: _EVIDENCE_CHARS // 2]} ... {said[-_EVIDENCE_CHARS // 2 :]}"
            lines.append([*names, _place(marker), said])
            names = ["", ""]
    show(Rows(("", "", "", ""), lines), output)


def _place(marker: Record) -> str:
    if marker["file"]:
        return str(marker["file"]) + (f":{marker['line']}" if marker["line"] else "")
    return "" if marker["event"] is None else f"event {marker['event']}"
