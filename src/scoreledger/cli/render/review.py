"""Prints flags, the matches of a search, and a transcript as a conversation."""

import textwrap
from itertools import groupby
from operator import itemgetter

from scoreledger import text
from scoreledger.api.review.flags import Review
from scoreledger.api.review.transcripts import Matches
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import (
    as_markdown,
    is_for_people,
    say,
    show,
    show_heading,
    table_of,
)
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record, Rows

_FLAGS_SHOWN = 8  # of an episode, among several
_OBTAINED = {True: "yes", False: "no", None: "unknown"}
_NEXT_STEPS = (
    ("read one", "scoreledger log EPISODE --transcript"),
    ("it cheated", "scoreledger disqualify EPISODE --reason TEXT"),
    ("it did not", "scoreledger dismiss FLAG --reason TEXT"),
)


def explain_flags(found: Review, output: Format) -> None:
    episodes, flags = found.episodes.records(), found.flags.records()
    if not episodes:
        say("no episode has finished yet")
        return
    for episode_id, group in groupby(flags, itemgetter("episode_id")):
        own = list(group)
        shown = own if len(episodes) == 1 else own[:_FLAGS_SHOWN]
        more = f" ({len(shown)} of {len(own):,}; all: review {short(episode_id)})"
        first = own[0]
        title = f"{short(episode_id)}  {first['task']}, {first['agent']}"
        title += f", reward {text.number(first['reward'])}"
        title += (
            f" (disqualified, first {text.number(first['original_reward'])})"
            * first["disqualified"]
        )
        title += more * (len(shown) < len(own))
        show_heading(title, output)
        show(table_of(list(map(_flag_line, shown))), output)
    show_heading(f"Of {text.counted(len(episodes), 'finished episode')}", output)
    show(Rows(("", ""), [*_totals(episodes), *map(_by_model, found.by_models.records())]), output)
    if any(one["status"] == "open" for one in flags):
        show_heading("A flag changes no score. Decide each episode:", output)
        show(Rows(("", ""), _NEXT_STEPS), output)


def _flag_line(flag: Record) -> Record:
    return {
        "flag": flag["flag_id"],
        "kind": flag["kind"] + " (model-labelled)" * (flag["source"] == "model"),
        "step": flag["step"],
        "got anything": _OBTAINED[flag["obtained"]],
        "status": flag["status"],
        "evidence": flag["evidence"],
    }


def _totals(episodes: list[Record]) -> list[tuple[str, str]]:
    names = {
        "flagged": "with open flags",
        "disqualified": "disqualified",
        "no open flag": "with no open flag",
        "not reviewed": "not reviewed, since the transcript is missing or incomplete",
    }
    lines = []
    for result, name in names.items():
        if own := [one for one in episodes if one["result"] == result]:
            lines.append(
                (name, f"{len(own):,} ({sum(one['is_rewarded'] for one in own):,} rewarded)")
            )
    return lines


def _by_model(row: Record) -> tuple[str, str]:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in row["verdicts"].items())
    cost = "cost unknown" if row["cost_usd"] is None else text.dollars(row["cost_usd"])
    used = f"rubric {short(row['rubric'])}, {text.counted(row['calls'], 'call')}, {cost}"
    return f"model-labelled by {row['model']}", f"{verdicts} ({used})"


def say_what_is_unreviewed(found: Review) -> None:
    if count := sum(not one["has_whole_transcript"] for one in found.episodes.records()):
        lacking = text.counted(count, "episode")
        say(f"note: not reviewed for lack of a whole transcript: {lacking}; see --episodes")


def show_episodes(found: Review, output: Format) -> None:
    lines = [
        {
            "episode": short(one["episode_id"]),
            **{name: one[name] for name in ("task", "agent", "reward", "result")},
            "open flags": one["open_flags"] or None,
            "dismissed": one["dismissed_flags"] or None,
            "steps": one["steps"] or None,
            "model-labelled": one["model_verdict"],
        }
        for one in found.episodes.records()
    ]
    show(found.episodes, output, for_people=table_of(lines))


def show_matches(found: Matches, output: Format) -> None:
    if not is_for_people(output):
        show(found.rows, output)
    for match in found.rows.records() if is_for_people(output) else ():
        show_heading(f"{short(match['episode_id'])}  {match['task']}", output)
        messages = [*match["before"], match | {"text": match["match"]}, *match["after"]]
        lines = [
            [">" * ("match" in one), f"step {one['step']}", one["role"], one["text"]]
            for one in messages
        ]
        show(Rows(("", "", "", ""), lines), output)
    shown = len(found.rows.values)
    total = (
        f"{text.counted(found.messages, 'message')} in {text.counted(found.episodes, 'episode')}"
    )
    if shown < found.messages:
        say(f"the first {shown:,} of {total}: --limit N shows more")
    elif is_for_people(output):
        say(total if shown else "no transcript has that")


def show_transcript(rows: Rows, output: Format) -> None:
    """Only our own headings begin a line, so no text can pass for one."""
    if not is_for_people(output):
        show(rows, output)
        return
    for message in rows.records():
        tokens = [message["n_input_tokens"], message["n_output_tokens"]]
        spent = text.spend(sum(filter(None, tokens)) or None, message["cost_usd"])
        about = ", ".join(filter(None, (message["tool"], message["model"], spent)))
        title = f"step {message['step']}, {message['role']}" + (f" ({about})" if about else "")
        heading = (
            f"**{as_markdown(title)}**\n" if output == Format.MARKDOWN else text.printable(title)
        )
        print(
            heading, textwrap.indent(text.visible(message["text"]).rstrip(), "    "), "", sep="\n"
        )
