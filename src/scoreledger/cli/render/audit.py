"""Prints an audit: its counts, and then each episode's scores."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scoreledger import text
from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import show, without_empty_columns
from scoreledger.cli.render.verification import Line, correction_verb, ids, utc_time
from scoreledger.judge.audit.findings import Audit, Finding, Grading, Outcome
from scoreledger.judge.history import History
from scoreledger.ledger import events as ev
from scoreledger.ledger.failures.categories import counts_against_agent
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.rows import Rows

_ON_TRUST = ("reported", "imported", "simulated")


def headline(audit: Audit) -> Line:
    results = Counter(found.comparison.result for found in audit.findings)
    total, matches, wrong = results.total(), results["matches"], results["mismatch"]
    counts = (
        f"{matches:,} of {text.counted(total, 'score')} recomputed and matching, "
        f"{wrong:,} mismatched, {total - matches - wrong:,} not recomputed"
    )
    heading = "proved" if audit.outcome == Outcome.PROVED else audit.outcome.name.replace("_", " ")
    return heading, counts + ("" if total else ": there is no episode to audit")


def details(audit: Audit, episodes: dict[str, Episode], has_checkpoint: bool) -> Iterator[Line]:
    findings = audit.findings
    by_result = {
        result: [found for found in findings if found.comparison.result == result]
        for result in ("matches", "not recomputed", "mismatch", *_ON_TRUST)
    }
    if wrong := by_result["mismatch"]:
        where = [
            one.of.spec.id
            for one in audit.gradings
            if any(found.comparison.result == "mismatch" for found in one.findings)
        ]
        scores = f"{_tally(wrong)} that the scorer does not give"
        yield "mismatched", f"the judge signed {scores}, in {ids(list(dict.fromkeys(where)))}"
    if matches := by_result["matches"]:
        yield "recomputed", f"{_tally(matches)}, as logged{_within_tolerance(matches)}"
    elif not wrong:
        yield "recomputed", "NOTHING, so this audit shows no more than `verify` does"
    if runtimes := sorted({one.comparison.runtime or "" for one in findings} - {""}):
        yield "runtime", f"provided as the log names it: {text.listed(runtimes, 3, '; ')}"
    if unknown := by_result["not recomputed"]:
        reasons = [note for note, _ in Counter(f.comparison.note for f in unknown).most_common()]
        yield "not recomputed", f"{_tally(unknown)}: {text.listed(reasons, 2, '; ')}"
    for result in _ON_TRUST:
        if by_result[result]:
            yield result, f"{_tally(by_result[result])}, on the judge's word alone"
    yield from _chosen_by_the_publisher({id_: episodes[id_] for id_ in audit.by_episode})
    if has_checkpoint:
        covered = _tally([found for found in findings if found.is_anchored])
        yield "published", f"the given checkpoint covers {covered}, out of {_tally(findings)}"


def _within_tolerance(matches: Sequence[Finding]) -> str:
    gaps = [abs((one.logged or 0) - (one.comparison.recomputed or 0)) for one in matches]
    if not any(gaps):
        return ""
    count = len(gaps) - gaps.count(0)
    return f"; {count:,} only within a task's tolerance, and off by up to {text.number(max(gaps))}"


def _chosen_by_the_publisher(episodes: dict[str, Episode]) -> Iterator[Line]:
    """Which scores count is not a thing that a scorer can confirm."""
    if left_out := [id_ for id_, one in episodes.items() if one.is_sealed and not _counts(one)]:
        why = "excluded, cancelled or not the agent's failure, on the judge's word"
        yield "not counted", f"{text.counted(len(left_out), 'episode')}, {why}: {ids(left_out)}"
    if retried := [id_ for id_, one in episodes.items() if len(one.tries) > 1]:
        why = "after a failure that rests on the judge's word"
        yield "tried again", f"{text.counted(len(retried), 'episode')}, {why}: {ids(retried)}"


def _counts(episode: Episode) -> bool:
    category = episode.result_of(episode.current).category
    return not episode.is_excluded and (category is None or counts_against_agent(category))


def _tally(findings: Sequence[Finding]) -> str:
    rewards = sum(found.is_grade for found in findings)
    counts = ((rewards, "reward"), (len(findings) - rewards, "verdict"))
    return " and ".join(text.counted(*count) for count in counts if count[0]) or "no scores"


_COLUMNS = (
    *("episode_id", "try_number", "regrade", "kind", "n", "t"),
    *("logged", "recomputed", "result", "note", "anchored"),
)
_MOST_ROWS = {True: 200, False: 8}  # of those that need no attention, by `in_full`
_MOST_NOTE_CHARS = 200


def all_findings(audit: Audit) -> Rows:
    placed: list[tuple[str | None, int | None, int, Finding]] = [
        (one.of.spec.id, one.of.start.try_number, one.regrade, found)
        for one in audit.gradings
        for found in one.findings
    ]
    placed += [(id_, None, 0, found) for id_, found in audit.absent]
    values = [
        (
            *(id_, try_number, regrade),
            *("grade" if found.is_grade else "submission", found.n, found.t, found.logged),
            *(found.comparison.recomputed, found.comparison.result, found.comparison.note or None),
            found.is_anchored,
        )
        for id_, try_number, regrade, found in placed
    ]
    return Rows(_COLUMNS, values)


def print_episode(gradings: Sequence[Grading], history: History, *, in_full: bool) -> None:
    spec = gradings[0].of.spec
    print()
    who = " ".join(filter(None, (spec.agent, spec.model)))
    which = f"a fork of {short(spec.fork.episode)}" if spec.fork else f"attempt {spec.attempt}"
    _say(f"episode {short(spec.id)}: {who} on {spec.task}, {which}, isolation {spec.isolation}")
    regrades = {one.task: one for one in gradings if isinstance(one.task, ev.Regrade)}
    firsts = [one for one in gradings if not one.regrade]
    for grading in firsts:
        if len(firsts) > 1:
            _say(f"try {grading.of.start.try_number}:")
        _print_grading(grading, in_full)
    for event in history.corrections[spec.id]:
        said = event.body
        assert isinstance(said, ev.Correction)
        _say(f"{correction_verb(said)} by {said.author} on {utc_time(event.time)}: {said.reason}")
        if isinstance(said, ev.Regrade):
            _print_grading(regrades[said], in_full)


def _print_grading(grading: Grading, in_full: bool) -> None:
    facts = [f"task {grading.task.task_digest[:16]}"]
    facts += [f"open digest {grading.open_digest[:16]}"] if grading.open_digest else []
    facts += [f"{path} has SHA-256 {digest[:16]}" for path, digest in grading.scorers.items()]
    if (rules := grading.task.rules) and rules.audit_tolerance:
        facts.append(f"tolerance {text.number(rules.audit_tolerance)}")
    if grading.regrade and (hidden := grading.task.hidden_tree):
        is_planned = hidden == grading.of.spec.hidden_tree
        facts.append(f"its hidden data is {'' if is_planned else 'not '}what the plan committed to")
    if grading.changed:
        facts.append(f"it changed {text.listed(grading.changed, 10)}")
    _say("; ".join(facts))
    shown = _worth_showing(grading.findings, _MOST_ROWS[in_full])
    if shown:
        columns = ("", "at", "logged", "recomputed", "result", "note")
        show(without_empty_columns(Rows(columns, list(map(_row, shown)))), Format.TABLE)
    if hidden_rows := len(grading.findings) - len(shown):
        _say(f"and {text.counted(hidden_rows, 'more submission')}; --format csv has them all")
    if not any(found.is_grade for found in grading.findings):
        _say("this regrade was not finished, and changes nothing")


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
        what = "reward" + ("" if found.n is None else f", for {found.n}")
    # Two numbers that differ must not print alike.
    is_near = found.logged != recomputed and text.number(found.logged) == text.number(recomputed)
    shown = repr if is_near else text.number
    has_value = recomputed is not None or result in ("matches", "mismatch")
    return (
        *(what, None if found.t is None else text.duration(found.t)),
        *(shown(found.logged), shown(recomputed) if has_value else None),
        *(result.upper() if result == "mismatch" else result, note[:_MOST_NOTE_CHARS]),
    )


def _say(line: str) -> None:
    print(text.printable(line))
