"""A claim in Markdown, with all that it takes to judge it and to check it."""

import asyncio
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby

import msgspec

from scoreledger import text
from scoreledger.api.labels import budget, series_names, tags, task_names
from scoreledger.api.publish import (
    CHECKPOINT_FILE,
    AuditInstructions,
    Contents,
    PayloadReader,
    audit_instructions,
    best_submissions,
    claimed,
)
from scoreledger.cli.options import Format
from scoreledger.cli.render import results as parts
from scoreledger.cli.render.formats import as_markdown, show, without_empty_columns
from scoreledger.dashboard.pages.submission import readable
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.scope import other_attempts
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record, Rows
from scoreledger.projections.selection import Selection
from scoreledger.runner.agents.description import AgentRecord
from scoreledger.text import size, visible

_MOST_QUOTED_BYTES = 2**20
_QUOTED_CHARS = 2000


def print_score_card(
    source: Source, database: Database, selection: Selection, only_tags: Sequence[str]
) -> None:
    episodes = claimed(database, selection)
    for episode, name in zip(episodes, task_names(episodes), strict=True):
        episode["task_name"] = name
    bests = best_submissions(database)
    claims = [list(group) for _, group in groupby(episodes, lambda one: one["claim"])]
    agent_refs = [database.state.specs[claim[0]["episode_id"]].agent_ref for claim in claims]
    quoted = [one for one in bests if one["size"] <= _MOST_QUOTED_BYTES]
    errand = PayloadReader(source, database, {one["episode_id"] for one in quoted})
    stored = asyncio.run(errand.run([*agent_refs, *(one["ref"] for one in quoted)]))

    print(f"# Score card{f': {as_markdown(selection.sweep)}' if selection.sweep else ''}\n")
    _print_scope(database, selection, only_tags)
    parts.show_groups(database, selection, Format.MARKDOWN)
    parts.show_headlines(database, selection, Format.MARKDOWN, only_telling=True)
    labels = [claim[0] | {"position": None, "history": None} for claim in claims]
    names = series_names(labels, with_budget=False)
    for claim, name, ref in zip(claims, names, agent_refs, strict=True):
        print(f"\n## {as_markdown(name)}\n")
        _print_conditions(claim, stored.contents[ref])
        _print_attempts(claim)
        own = [one for one in bests if one["claim"] == claim[0]["claim"]]
        _print_bests(own, {one["episode_id"]: one["task_name"] for one in claim}, stored.contents)
    if database.custom.names or database.custom.problems:
        print("\n## Projections")
        parts.show_custom_tables(database, selection, Format.MARKDOWN)
    _print_proof(audit_instructions(source, database, selection, stored))


def _print_scope(database: Database, selection: Selection, only_tags: Sequence[str]) -> None:
    state, notes = database.state, []
    if only_tags:
        notes.append(f"Only the episodes with {as_markdown(', '.join(only_tags))}.")
    if database.reward:
        notes.append(f"Scored by the reward named {as_markdown(database.reward)}.")
    if database.as_of:
        notes.append("The log as it stood at an earlier point.")
    if others := other_attempts(state, selection.episodes or state.episodes):
        count = text.counted(len(others), "other attempt")
        notes.append(f"This leaves out {count} by the same agent, at the same task and budget.")
    if notes:
        print(f"> {' '.join(notes)}\n")


def _print_conditions(claim: list[Record], agent: bytes | None) -> None:
    first = claim[0]
    record, absence = None, "redacted" if agent is None else "unreadable"
    with suppress(msgspec.DecodeError):
        record = msgspec.json.decode(agent or b"", type=AgentRecord)
    settings = record and {
        name: value
        for name, value in record.config.items()
        if name not in ("name", "model_name") and value not in (None, {}, [])
    }
    served = (model for one in claim for model in one["served_models"] or ())
    setups = [one["setup"] for one in claim if one["setup"]]
    files = [f"{one.word} (SHA-256 {one.sha256})" for one in record.files] if record else []
    budgets = list(dict.fromkeys(budget(one) or "unknown" for one in claim))
    facts = {
        "Agent": first["agent"],
        "Agent version": first["agent_version"] or "unknown",
        "Model": first["model"] or "none named",
        "Model that answered": _distinct(served),
        "Agent settings": absence if record is None else _json_or_blank(settings) or "the defaults",
        "Agent files": ", ".join(files),
        "Harbor settings": _json_or_blank(first["settings"]),
        "Harbor version": _distinct(setup["harbor_version"] for setup in setups),
        "Budget": text.listed(budgets, 8, "; "),
        "Evidence": first["evidence"],
        "Isolation": first["isolation"],
        "Tags": ", ".join(tags(first["split"])),
    }
    _table(("Condition", "Value"), [pair for pair in facts.items() if pair[1]])
    digests = {
        one["task_name"]: (one["task"], one["task_digest"], one["regraded_by"]) for one in claim
    }
    print()
    _table(("Task", "Digest", "Regraded with"), list(digests.values()))


def _print_attempts(claim: list[Record]) -> None:
    print("\n### Every attempt\n")
    columns = ("Episode", "Task", "Attempt", "Reward", "Ending", "Time used", "Budget")
    lines = [
        (
            *(
                short(one["episode_id"]),
                one["task_name"],
                _attempt(one),
                _reward(one),
                _ending(one),
            ),
            None if one["used_sec"] is None else text.duration(one["used_sec"]),
            *(budget(one), one["used_n_submissions"] or None, one["used_n_total_tokens"]),
            *(
                None if one["used_cost_usd"] is None else text.dollars(one["used_cost_usd"]),
                _notes(one),
            ),
        )
        for one in claim
    ]
    _table((*columns, "Submissions", "Tokens", "Cost", "Notes"), lines)


def _attempt(episode: Record) -> str:
    if episode["fork_of"]:
        return f"fork of {short(episode['fork_of'])}"
    step = f", {episode['stream']}:{episode['position']}" if episode["stream"] else ""
    return f"{episode['attempt']}{step}"


def _reward(episode: Record) -> str:
    timed_out = " (timed out)" if episode["cause"] == "timeout" else ""
    return text.number(episode["reward"]) + timed_out


def _ending(episode: Record) -> str:
    if episode["status"] != "finished":
        return str(episode["status"])
    told = (episode["cause"], episode["failure_category"], episode["exception_type"])
    return ", ".join(dict.fromkeys(filter(None, told)))


def _notes(episode: Record) -> str:
    first = f"first graded {text.number(episode['original_reward'])}"
    retried = (
        f"{cause}, reward {text.number(reward)}" for cause, reward in episode["earlier"] or ()
    )
    notes = [
        episode["excluded"] and "excluded",
        episode["superseded"] and "superseded",
        episode["regrades"] and "regraded",
        episode["original_reward"] not in (None, episode["reward"]) and first,
        episode["disputed"] and "disputed",
        episode["resumes"] and text.counted(episode["resumes"], "resume"),
        *(f"retried after {one}" for one in retried),
    ]
    return "; ".join(note for note in notes if note)


def _print_bests(bests: list[Record], tasks: dict[str, str], contents: Contents) -> None:
    for best in bests:
        id_, content = best["episode_id"], contents.get(best["ref"])
        print(f"\n### The best submission to {as_markdown(tasks[id_])}\n")
        told = f"Number {best['n']} of episode {short(id_)}, sent at {text.duration(best['t'])}, "
        told += (
            f"which earned the reward {text.number(best['reward'])}. It has {size(best['size'])}"
        )
        if content is None:
            print(
                f"{told}, and {'was redacted' if best['ref'] in contents else 'is in the bundle'}."
            )
            continue
        shown = readable(content)
        is_cut = shown.is_cut or len(shown.text) > _QUOTED_CHARS
        print(f"{told}, with the SHA-256 `{sha256(content).hexdigest()}`.{' It begins:' * is_cut}")
        _fenced(visible(shown.text[:_QUOTED_CHARS]), "json" if shown.form == "json" else "text")


def _print_proof(found: AuditInstructions) -> None:
    late = "" if found.covers_all else " The latest events came after it."
    print(f"\n## Proof\n\nThe log's checkpoint, to save as `{CHECKPOINT_FILE}`.{late}")
    _fenced(found.checkpoint.text, "text")
    if found.export:
        print("\nThe lab's owner writes the bundle:")
        _fenced(found.export, "sh")
    print("\nThis card recomputes no score. An audit does, and counts those that it cannot:")
    _fenced(found.audit, "sh")


def _fenced(content: str, language: str) -> None:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", content)))
    print(f"\n{fence}{language}\n{content.rstrip()}\n{fence}")


def _table(columns: Sequence[str], lines: Sequence[Sequence[object]]) -> None:
    show(without_empty_columns(Rows(columns, lines)), Format.MARKDOWN)


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values)))


def _json_or_blank(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""
