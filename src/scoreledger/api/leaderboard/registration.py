"""The rules that receipts decide, and the registrations that a board has collected."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scoreledger.api.leaderboard.rules import Board, Filed
from scoreledger.api.receipts import SweepReceipts, extends, sweep_receipts
from scoreledger.ledger.replay_state import Replay
from scoreledger.projections.leaderboard.entry import Entry, Problem, RuleResult, decide
from scoreledger.text import counted, listed, utc_time

_NOT_SIGNED = "a plain Harbor job cannot show when it ran: register a sweep, and send its bundle"
_ONLY_A_PART = (
    "a second history could lie in the part of its log that this bundle lacks: "
    "export the whole lab, by naming no sweep"
)


class Registered(NamedTuple):
    rules: list[RuleResult]  # none where the board asks for no registration
    evidence: Sequence[str] = ()  # for the site: "registered", and "witnessed"


def check_registration(log: Replay | None, entry: Entry, board: Board) -> Registered:
    """`log` is None for a plain job. Receipts that the rules do not ask for are only noted."""
    is_required, trusted = board.rules.registration.required, board.trusted
    if not (trusted and entry.attempts):
        return Registered([])
    if log is None:
        return Registered([RuleResult("registration", "unknown", _NOT_SIGNED, [])] * is_required)

    # A plan that only happens to precede another's receipt was announced to nobody.
    registered = [id_ for _, id_ in entry.sweeps if log.state.sweeps[id_].is_registered]
    receipts = {id_: sweep_receipts(log, id_, trusted) for id_ in registered}
    late = {id_: set(one.started_before) for id_, one in receipts.items()}
    filed = {one.sweep[1] for one in board.registrations if _continues(log, one)}
    problems, used = [], dict[str, SweepReceipts]()
    for attempt in entry.attempts:
        sweeps = [id_ for id_ in log.state.episodes[attempt.id].sweep_ids if id_ in receipts]
        vouched = [id_ for id_ in sweeps if receipts[id_].registered_at is not None]
        in_time = [id_ for id_ in vouched if attempt.id not in late[id_]]
        sent = [id_ for id_ in in_time if id_ in filed or not board.rules.registration.folder]
        used |= {id_: receipts[id_] for id_ in sent}
        if not sweeps:
            text = "its plan was not registered before it ran"
        elif not any(receipts[id_].has_receipts for id_ in sweeps):
            text = "the bundle lacks a part of its registered sweep: export all of that"
        elif not vouched:
            text = "no party that the rules trust has signed for its plan"
        elif not in_time:
            text = "it started before its plan was registered"
        elif not sent:
            text = "the board has not been sent its registration"
        else:
            continue
        problems.append(Problem("fail", text, attempt.id))

    parties = sorted({name for one in used.values() for name in one.registered_by})
    when = utc_time(max((one.registered_at or 0.0 for one in used.values()), default=0.0))
    said = f"{listed(parties)} signed for its plan by {when}, and it ran after that"
    found = [decide("registration", problems, said)]
    if not problems and (trusted.witnesses or board.rules.registration.max_gap):
        gap = counted(max(_largest_gap(one) for one in used.values()), "episode")
        said = "witnesses saw it to its end, with" if trusted.witnesses else "it has"
        forks = [problem for one in used.values() for problem in _other_histories(one, board)]
        if trusted.witnesses and log.state.held is not None:
            forks.append(Problem("unknown", _ONLY_A_PART))
        found.append(decide("one_history", forks, f"{said} at most {gap} between two receipts"))
    passed = {one.rule for one in found if one.result == "pass"}
    evidence = ["registered"] * ("registration" in passed)
    evidence += ["witnessed"] * bool("one_history" in passed and trusted.witnesses)
    return Registered(found if is_required else [], evidence)


def _continues(log: Replay, filed: Filed) -> bool:
    return filed.sweep[1] in log.state.sweeps and extends(log, filed.registration)


def _other_histories(receipts: SweepReceipts, board: Board) -> Iterator[Problem]:
    """Two histories cannot each have more than half of the witnesses."""
    witnesses = len({one.name for one in board.trusted.witnesses})
    signed, most = len(receipts.sealed_by_witnesses), board.rules.registration.max_gap
    if witnesses and 2 * signed <= witnesses:
        yield Problem(
            "fail",
            f"{signed} of {witnesses} witnesses signed for its end, so it may be a second history. "
            "If one was down, get its receipt with `scoreledger checkpoint --witness URL`",
        )
    elif most and (gap := _largest_gap(receipts)) > most:
        text = f"{counted(gap, 'episode')} ended between two receipts, and the rules allow {most:,}"
        yield Problem("fail", text)


def _largest_gap(receipts: SweepReceipts) -> int:
    """Uses the witnesses if there are any, since an authority stamps any history."""
    gaps = [gap for name, gap in receipts.largest_gaps if name in receipts.sealed_by_witnesses]
    return max(gaps, default=receipts.largest_gap)
