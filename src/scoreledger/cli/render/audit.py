"""Prints an audit: its counts, what they rest on, and then each episode's scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scoreledger import text
from scoreledger.api.audit import AuditedEpisode, AuditedScore, AuditResult
from scoreledger.api.replay.sample import CONFIDENCE
from scoreledger.api.verify import SummaryLine, short_ids, summary_text
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import as_markdown, say, show, without_empty_columns
from scoreledger.judge.audit.findings import ON_LOGGED_TASK, OTHER_TASK, Finding, Grading
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.episodes import correction_kind
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Rows

_MAX_ROWS_ALONE = 200  # of an episode's scores, where it is the only one
_MAX_ROWS_AMONG_OTHERS = 8
_MAX_NOTE_CHARS = 400
_UNPROVED_BY_REPLAY = {
    "diverged": "where the sandbox answered differently from the log",
    "flaky": "where replays of the same work get different rewards",
}


def print_audit(audit: AuditResult, output: Format) -> None:
    summary = list(map(summary_text, (*_summary(audit), *audit.verification.summary)))
    if output == Format.TABLE:
        for line in summary:
            _print(line)
        max_rows = _MAX_ROWS_ALONE if len(audit.details) == 1 else _MAX_ROWS_AMONG_OTHERS
        for episode in audit.details.values():
            _print_episode(episode, max_rows)
        if audit.details:
            print(f"\n{summary[0]}")  # the first line may have scrolled away
        return
    if output == Format.MARKDOWN:
        print(*(f"- {as_markdown(' '.join(line.split()))}" for line in summary), "", sep="\n")
    else:
        for line in summary:
            say(line)
    show(Rows(AuditedScore._fields, audit.scores), output)


def _summary(audit: AuditResult) -> Iterator[SummaryLine]:
    counts = (
        f"{audit.matched:,} of {text.counted(len(audit.scores), 'score')} recomputed and matching, "
        f"{audit.mismatched:,} mismatched, {audit.not_recomputed:,} not recomputed"
    )
    heading = audit.outcome if audit else audit.outcome.upper()
    if audit.verification.receipts_proved is False:
        counts += "; the receipts fall short"
    yield heading, counts + ("" if audit.scores else ": there is no episode to audit")
    yield from _results(audit)
    if episodes := audit.not_counted:
        count = text.counted(len(episodes), "episode")
        why = "excluded, cancelled or not the agent's failure, on the judge's word"
        yield "not counted", f"{count}, {why}: {short_ids(episodes)}"
    if episodes := audit.retried:
        count = text.counted(len(episodes), "episode")
        why = "after a failure that rests on the judge's word"
        yield "tried again", f"{count}, {why}: {short_ids(episodes)}"
    if audit.verification.checkpoint_checked:
        covered = _tally([score for score in audit.scores if score.anchored])
        share = (
            "every score"
            if covered == (every := _tally(audit.scores))
            else f"{covered}, of {every}"
        )
        yield "published", f"the given checkpoint covers {share}"


def _results(audit: AuditResult) -> Iterator[SummaryLine]:
    by_result = defaultdict[str, list[AuditedScore]](list)
    for score in audit.scores:
        by_result[score.result].append(score)
    if wrong := by_result["mismatch"]:
        where = short_ids(dict.fromkeys(score.episode_id or "" for score in wrong))
        scores = f"{_tally(wrong)} that the {'task' if audit.replays else 'scorer'} does not give"
        yield "mismatched", f"the judge signed {scores}, in {where}"
    if matches := by_result["matches"]:
        yield "recomputed", f"{_tally(matches)}, as logged{_within_tolerance(matches)}"
    elif not (wrong or by_result["reproduced"] or by_result["diverged"] or by_result["flaky"]):
        yield "recomputed", "NOTHING, so this audit shows no more than `verify` does"
    yield from _replays(audit, by_result)
    gradings = [one for episode in audit.details.values() for one in episode.gradings]
    runtimes = {found.comparison.runtime for one in gradings for found in one.findings}
    if provided := sorted(filter(None, runtimes)):
        yield "runtime", f"provided as the log names it: {text.listed(provided, 3, '; ')}"
    if unknown := by_result["not recomputed"]:
        reasons = [note for note, _ in Counter(one.note or "" for one in unknown).most_common()]
        yield "not recomputed", f"{_tally(unknown)}: {text.listed(reasons, 2, '; ')}"
    for result in ("reported", "imported", "simulated"):
        if by_result[result]:
            yield result, f"{_tally(by_result[result])}, on the judge's word alone"
    if not audit.replays and any(one.of.calls and _is_reported(one) for one in gradings):
        yield "next", "--replay checks a reported reward by the model calls on the log"


def _is_reported(grading: Grading) -> bool:
    return bool(grading.reward and grading.reward.result == "reported")


def _replays(
    audit: AuditResult, by_result: Mapping[str, list[AuditedScore]]
) -> Iterator[SummaryLine]:
    if reproduced := by_result["reproduced"]:
        meaning = "each follows from the logged replies, the agent and the task"
        caveat = "That the replies came from the model is the judge's word"
        yield "reproduced", f"{_tally(reproduced)}: {meaning}. {caveat}"
        yield "task", _whose_task(audit, reproduced)
    for result, meaning in _UNPROVED_BY_REPLAY.items():
        if scores := by_result[result]:
            where = short_ids(dict.fromkeys(score.episode_id or "" for score in scores))
            yield result, f"{_tally(scores)}, {meaning}: {where}"
    if sample := audit.sample:
        yield (
            "sample",
            f"{sample.size:,} of {sample.of:,} episodes, drawn here at random. If "
            f"{sample.would_catch:,} of them ({sample.would_catch / sample.of:.0%}) were false, "
            f"the sample would find one with a chance of {CONFIDENCE:.0%} or more",
        )


def _whose_task(audit: AuditResult, reproduced: Sequence[AuditedScore]) -> str:
    if audit.replays != "own tasks":
        return "the tests are the publisher's copy: give your own with --task"
    said, notes = ["your own copy"], [score.note or "" for score in reproduced]
    if differing := sum(OTHER_TASK in note for note in notes):
        said.append(f"the publisher's differs from it for {differing:,} of them")
    if replaced := notes.count(ON_LOGGED_TASK):
        said.append(f"the publisher's was used for {replaced:,} that a regrade has replaced")
    return "; ".join(said)


def _within_tolerance(matches: Sequence[AuditedScore]) -> str:
    gaps = [gap for one in matches if (gap := abs((one.logged or 0) - (one.recomputed or 0)))]
    if not gaps:
        return ""
    largest = text.number(max(gaps))
    return f"; {len(gaps):,} only within a task's tolerance, and off by up to {largest}"


def _tally(scores: Sequence[AuditedScore]) -> str:
    rewards = sum(score.kind == "grade" for score in scores)
    counts = ((rewards, "reward"), (len(scores) - rewards, "verdict"))
    return " and ".join(text.counted(*count) for count in counts if count[0]) or "no scores"


def _print_episode(episode: AuditedEpisode, max_rows: int) -> None:
    spec = episode.gradings[0].of.spec
    print()
    who = " ".join(filter(None, (spec.agent, spec.model)))
    which = f"a fork of {short(spec.fork.episode)}" if spec.fork else f"attempt {spec.attempt}"
    _print(f"episode {short(spec.id)}: {who} on {spec.task}, {which}, isolation {spec.isolation}")
    tries = [one for one in episode.gradings if not one.regrade]
    regrades = {one.task: one for one in episode.gradings if isinstance(one.task, ev.Regrade)}
    for grading in tries:
        if len(tries) > 1:
            _print(f"try {grading.of.start.try_number}:")
        _print_grading(grading, max_rows)
    for event in episode.corrections:
        correction = event.body
        assert isinstance(correction, ev.Correction)
        when = text.utc_time(event.time)
        flags = correction.flags if isinstance(correction, ev.Dismissal) else ()
        what = " ".join([*flags, correction_kind(correction)])
        _print(f"{what} by {correction.author} on {when}: {correction.reason}")
        if isinstance(correction, ev.Regrade):
            _print_grading(regrades[correction], max_rows)


def _print_grading(grading: Grading, max_rows: int) -> None:
    _print("; ".join(_task_facts(grading)))
    if shown := _worth_showing(grading.findings, max_rows):
        columns = ("", "at", "logged", "recomputed", "result", "note")
        show(without_empty_columns(Rows(columns, list(map(_row, shown)))), Format.TABLE)
    if grading.reward and grading.reward.result == "diverged":
        for line in grading.reward.note.splitlines()[1:]:
            _print(line)
    if rest := len(grading.findings) - len(shown):
        _print(f"and {text.counted(rest, 'more submission')}; --format csv has them all")
    if not any(found.is_grade for found in grading.findings):
        _print("this regrade was not finished, and changes nothing")


def _task_facts(grading: Grading) -> Iterator[str]:
    """What a reader compares with their own copy of the task."""
    yield f"task {grading.task.task_digest[:16]}"
    if grading.open_digest:
        yield f"open digest {grading.open_digest[:16]}"
    for path, digest in grading.scorers.items():
        yield f"{path} has SHA-256 {digest[:16]}"
    if (rules := grading.task.rules) and rules.audit_tolerance:
        yield f"tolerance {text.number(rules.audit_tolerance)}"
    if grading.regrade and (hidden := grading.task.hidden_tree):
        is_planned = hidden == grading.of.spec.hidden_tree
        yield f"its hidden data is {'' if is_planned else 'not '}what the plan committed to"
    if grading.changed:
        yield f"it changed {text.listed(grading.changed, 10)}"


def _worth_showing(findings: list[Finding], most: int) -> list[Finding]:
    """All of a few. Of many, the first mismatches, and the last steps by which the best rose."""
    if len(findings) <= most:
        return findings
    best, rises = float("-inf"), []
    for found in findings:
        if not found.is_grade and found.logged is not None and found.logged > best:
            best = found.logged
            rises.append(found)
    wrong = [found for found in findings if found.comparison.result == "mismatch"]
    unproved = [found for found in findings if found.comparison.result == "not recomputed"]
    kept = {*rises[-most:], *wrong[:most], *unproved[:1], findings[0], findings[-1]}
    return [found for found in findings if found in kept]


def _row(found: Finding) -> tuple[object, ...]:
    result, recomputed, note, _ = found.comparison
    what = "submissions" if found.n is None else f"submission {found.n}"
    if found.is_grade:
        what = "reward" + ("" if found.n is None else f" (submission {found.n})")
    # Two numbers that differ must not print alike.
    is_near = found.logged != recomputed and text.number(found.logged) == text.number(recomputed)
    shown = repr if is_near else text.number
    has_value = recomputed is not None or result in ("matches", "mismatch")
    return (
        what,
        None if found.t is None else text.duration(found.t),
        shown(found.logged),
        shown(recomputed) if has_value else None,
        result.upper() if result == "mismatch" else result,
        (note.partition(":\n")[0] if result == "diverged" else note)[:_MAX_NOTE_CHARS],
    )


def _print(line: str) -> None:
    print(text.printable(line))
