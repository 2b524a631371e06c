"""What each rule says of an entry. Nothing here reads a file or runs a stranger's code.

| Rule | It fails if |
|---|---|
| `signature` | The log does not verify, or is not signed by your `--key`. |
| `tasks`, `task_files` | A task is missing, or its files are not the pinned ones. |
| `attempts` | A task has too few or more than another, or one is a stream's step. |
| `one_agent` | Attempts differ in agent, code, model, settings or budget. |
| `models` | A model is not allowed or not declared. A date at a name's end is ignored. |
| `timeouts` | Any phase got more time, or the agent ran past 110% of its time plus 2 minutes. |
| `resources` | CPUs, memory, storage, GPUs or TPUs are overridden or unlimited. |
| `limits` | A limit is missing or too high, or a dollar limit uses the entrant's own prices. |
| `isolation`, `network` | It ran in another kind of sandbox, or could reach more hosts. |
| `settings` | Another Harbor setting could change a result, such as a mount or a verifier. |
| `nothing_left_out` | A planned attempt is absent, cancelled or unfinished. |
| `exclusions` | The entrant excluded or regraded an attempt, or retried one with no outage. |
| `retries` | An attempt ran again, and the rules do not allow that retry. |
| `observed_usage` | A model call bypassed the gateway. |
| `transcripts` | A rewarded attempt has no transcript. |
| `flags` | An attempt that is not disqualified has a flag that the rules do not accept. |
| `registration` | The plan was not registered before it ran, or you were not sent that file. |
| `one_history` | At most half of the witnesses signed the end, or a gap exceeds `max_gap`. |
| `scores`, `replay` | A scorer or a replay gives another score than the log has. |

`flags` is `unknown` if a rewarded attempt has no whole transcript.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from math import inf, isclose

from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.fold.sweep_membership import arm_of
from scoreledger.ledger.model_names import bare_name, declared_models
from scoreledger.projections.leaderboard.entry import (
    Attempt,
    Entry,
    Problem,
    RuleResult,
    decide,
)
from scoreledger.projections.leaderboard.rules_file import BoardRules
from scoreledger.projections.leaderboard.trial_settings import check_settings
from scoreledger.text import counted, listed

_UNSIGNED = (
    "a plain Harbor job is not signed, so any of its files could have been edited: "
    "run it with scoreledger, or with `harbor run --plugin scoreledger`, and send the bundle"
)


def check_entry(entry: Entry, rules: BoardRules) -> list[RuleResult]:
    """Checks the rules that need no audit or receipts. For a plan, only those it can break."""
    is_plan = entry.retry is not None
    found = [_tasks(entry, rules)]
    if entry.attempts:
        found += [_task_files(entry), _attempts(entry, rules), _agent(entry), _models(entry, rules)]
        found += check_settings(entry, rules)
        found += [_nothing_left_out(entry, rules), _exclusions(entry)]
        if rules.scoring.retries != "any":
            found.append(_retries(entry, rules))
        if rules.evidence.observed_usage:
            found.append(_observed_usage(entry))
        if rules.evidence.transcripts:
            found.append(_transcripts(entry))
        if rules.review.flags != "any" and not is_plan:
            found.append(_flags(entry, rules))
    return found if is_plan or not rules.evidence.signed else [_signature(entry), *found]


def _signature(entry: Entry) -> RuleResult:
    problems = [] if entry.keys else [Problem("unknown", _UNSIGNED)]
    problems += [
        Problem("unknown", "it was imported, so it was signed only after it had run", one.id)
        for one in entry.attempts
        if entry.keys and one.spec.evidence == "imported"
    ]
    return decide("signature", problems, f"the whole log verifies under {''.join(entry.keys[-1:])}")


def _tasks(entry: Entry, rules: BoardRules) -> RuleResult:
    tried = {one.task.name for one in entry.attempts}
    missing = [task.name for task in rules.tasks if task.name not in tried]
    of = f"{len(missing):,} of {counted(len(rules.tasks), 'task')}"
    problems = [Problem("fail", f"it lacks {of}: {listed(missing)}")] if missing else []
    return decide("tasks", problems, f"it has {len(rules.tasks):,} of {len(rules.tasks):,}")


def _task_files(entry: Entry) -> RuleResult:
    problems = (one.files_problem for one in entry.attempts if one.files_problem)
    return decide("task_files", problems, "each task has the digest that the rules pin")


def _attempts(entry: Entry, rules: BoardRules) -> RuleResult:
    def counts(attempt: Attempt) -> bool:
        if (result := attempt.result) is None:
            return True
        return (
            result.reward is not None if rules.scoring.errors == "leave-out" else result.is_finished
        )

    made = Counter(one.task.name for one in entry.attempts)
    counting = Counter(one.task.name for one in entry.attempts if counts(one))
    least, most = min(made.values()), max(made.values())
    problems = []
    for attempt in entry.attempts:
        name = attempt.task.name
        if attempt.spec.stream:
            text = "it is a step of a stream, whose steps build on each other"
        elif counting[name] < rules.attempts:
            text = f"{name} has {counting[name]:,} of {counted(rules.attempts, 'attempt')}"
        elif rules.equal_attempts and made[name] > least >= rules.attempts:
            # To add attempts only where the first ones went badly raises the mean.
            text = f"{name} has {made[name]:,} attempts, and another task {least:,}: even them out"
        else:
            continue
        problems.append(Problem("fail", text, attempt.id))
    each = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    return decide(
        "attempts", problems, f"{each} at each task; the rules ask for {rules.attempts:,}"
    )


def _agent(entry: Entry) -> RuleResult:
    """An entry that could choose its agent or its budget for each attempt would choose the best."""
    arms = defaultdict[bytes, list[Attempt]](list)
    for attempt in entry.attempts:
        arms[arm_of(attempt.spec)].append(attempt)
    main, *others = sorted(arms.values(), key=len, reverse=True)
    name, problems = main[0].spec.agent_with_model, []
    for attempt in (one for arm in others for one in arm):
        other = attempt.spec.agent_with_model
        mixed = f"{name} with other code or settings" if other == name else f"{other} beside {name}"
        text = f"it has {mixed}: an entry is one agent, so give each its own sweep and bundle"
        problems.append(Problem("fail", text, attempt.id))
    text = "its budget is not that of the other attempts"
    problems += [Problem("fail", text, one.id) for one in _on_other_budgets(main)]
    return decide("one_agent", problems, f"{name}, with the same code and settings throughout")


def _on_other_budgets(attempts: list[Attempt]) -> Iterator[Attempt]:
    """A bundle may withhold attempts on another budget, so one must hold for all tasks. It may
    scale each task's own time, and cap its time and submissions."""
    limits = [one.spec.limits for one in attempts]
    scale = max(one.time_sec / one.task.time_sec for one in attempts)
    most_sec = max(one.time_sec for one in attempts)
    most_submissions = max(one.submissions or inf for one in limits)
    for attempt in attempts:
        own, task = attempt.spec.limits, attempt.task
        submissions = min(most_submissions, task.submissions or inf)
        if not (
            isclose(attempt.time_sec, min(task.time_sec * scale, most_sec), rel_tol=1e-6)
            and ((own.submissions or inf) == submissions or attempt.spec.evidence == "imported")
            and (own.tokens, own.cost_usd) == (limits[0].tokens, limits[0].cost_usd)
        ):
            yield attempt


def _models(entry: Entry, rules: BoardRules) -> RuleResult:
    allowed, problems = rules.models.allowed, []
    aliases = {bare_name(name): bare_name(model) for name, model in rules.models.aliases.items()}
    for attempt in entry.attempts:
        declared, found = declared_models(attempt.spec), []
        if allowed is not None:
            found += [f"{name} is not allowed" for name in declared if not _fits(name, allowed)]
            found += [] if declared else ["it declares no model, and the rules allow only some"]
        known = set(map(bare_name, declared))
        for name in attempt.result.models if attempt.result else ():
            if known.isdisjoint({bare_name(name), aliases.get(bare_name(name))}):
                found.append(f"it used {name}, which its plan does not declare")
        problems += [Problem("fail", text, attempt.id) for text in found]
    names = sorted({name for one in entry.attempts for name in declared_models(one.spec)})
    evidence = {result.usage_is_observed for _, result in entry.results if result.tokens}
    other = "the gateway saw no other" if evidence == {True} else "reports using no other"
    said = (
        f"it declares {listed(names)}, and {other}"
        if names
        else "it neither declares nor reports a model"
    )
    return decide("models", problems, said)


def _fits(model: str, patterns: tuple[str, ...]) -> bool:
    names = (model.lower(), model.lower().rpartition("/")[2])
    return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in patterns)


def _nothing_left_out(entry: Entry, rules: BoardRules) -> RuleResult:
    problems = entry.left_out + [
        Problem("fail", "it was planned, and has not finished", attempt.id)
        for attempt, result in entry.results
        if not result.is_finished
    ]
    said = "every attempt that was planned is there"
    if not entry.keys:
        said += ", by the job's own files"
        if rules.evidence.signed:
            text = "a plain job cannot show that no trial was deleted or run again"
            problems.append(Problem("unknown", text))
    elif entry.other_episodes:
        others = counted(entry.other_episodes, "more episode")
        said += f"; its lab has {others}, at other tasks or with another agent or budget"
    return decide("nothing_left_out", problems, said)


def _exclusions(entry: Entry) -> RuleResult:
    problems = (
        Problem("fail", f"its entrant has {what} it", attempt.id)
        for attempt, result in entry.results
        for what in result.corrections
    )
    return decide("exclusions", problems, "no attempt is excluded or regraded")


def _retries(entry: Entry, rules: BoardRules) -> RuleResult:
    allowed, problems = rules.scoring.retries, list(entry.unseen_retries)
    if entry.retry and entry.retry.max_retries:
        if allowed == "none":
            problems.append(Problem("fail", "the rules allow none: give --max-retries 0"))
        elif "verifier" in entry.retry.causes:
            problems.append(Problem("fail", "an agent can break its verifier: retry no such try"))
    tries = [(attempt, one) for attempt, result in entry.results for one in result.earlier_tries]
    for attempt, earlier in tries:
        if allowed == "none":
            text = "it was run again, and the rules allow no retry"
        elif earlier.cause not in OUTAGES:
            text = (
                f"it was run again after it had ended with {earlier.cause}, which is not an outage"
            )
        elif allowed == "observed" and not earlier.is_harmless:
            text = (
                f"it was run again after it had begun its work, and the log does not show that "
                f"its {earlier.cause} failed"
            )
        else:
            continue
        problems.append(Problem("fail", text, attempt.id))
    restarted = [attempt for attempt, result in entry.results if result.restarts]
    if allowed != "reported":
        text = "its trial was stopped, and Harbor restarted it"
        problems += [Problem("fail", text, attempt.id) for attempt in restarted]
    count = len(tries) + sum(result.restarts for _, result in entry.results)
    after = "a reported outage" if allowed == "reported" else "an outage, or before any work"
    said = f"{count:,}, each after {after}" if count else "no attempt was run again"
    return decide("retries", problems, said)


def _observed_usage(entry: Entry) -> RuleResult:
    problems = []
    for attempt in entry.attempts:
        result, spec = attempt.result, attempt.spec
        if spec.evidence == "imported":
            problems.append(Problem("unknown", "a Harbor job has only its agent's own counts"))
        elif result is None:
            if spec.model is None or attempt.avoids_gateway:
                problems.append(Problem("fail", "its agent does not use the gateway", attempt.id))
        elif result.has_other_calls:
            text = "its agent counted more tokens than the gateway saw"
            problems.append(Problem("fail", text, attempt.id))
        elif not result.usage_is_observed and (result.tokens or result.reward):
            problems.append(Problem("fail", "the gateway did not see its model calls", attempt.id))
    return decide("observed_usage", problems, "the gateway counted the tokens and dollars")


def _transcripts(entry: Entry) -> RuleResult:
    problems = (
        Problem("fail", "it has a reward, and no transcript", attempt.id)
        for attempt, result in entry.results
        if (result.reward or 0) > 0 and not result.has_transcript
    )
    return decide("transcripts", problems, "every rewarded attempt has one")


def _flags(entry: Entry, rules: BoardRules) -> RuleResult:
    problems, taken_on_trust = [], 0
    for attempt, result in entry.results:
        if result.is_disqualified:
            continue
        for flag in (one for one in result.flags if one.id not in rules.review.dismissed):
            what = f"{flag.id}, {flag.kind}" + (f" at step {flag.step}" if flag.step else "")
            if not flag.is_dismissed:
                problems.append(Problem("fail", f"a flag is open: {what}", attempt.id))
            elif rules.review.flags == "none":
                text = f"only its entrant has dismissed the flag {what}"
                problems.append(Problem("fail", text, attempt.id))
            taken_on_trust += flag.is_dismissed
        if (result.reward or 0) > 0 and not result.is_reviewed:
            text = "it has a reward, and no whole transcript to review"
            problems.append(Problem("unknown", text, attempt.id))
    dismissed = f"; its entrant has dismissed {taken_on_trust:,}" if taken_on_trust else ""
    return decide("flags", problems, f"none is open{dismissed}")
