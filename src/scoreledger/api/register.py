"""`register`: logs a sweep's plan, and has outside parties sign for it before anything runs."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.api.export import check_bundle_path
from scoreledger.api.partial_bundle import Selection, draft_part
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.files import atomic_replace
from scoreledger.judge import protocol as p
from scoreledger.lab.export import BundleOptions
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.fold.lookup import short
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.log_plan import log_cap, log_plan, salt_episodes
from scoreledger.runner.planning.plan import Plan
from scoreledger.runner.receipts.collector import ReceiptCollector, explain
from scoreledger.runner.receipts.parties import Party, save_parties
from scoreledger.text import counted, listed


@dataclass(frozen=True)
class RegisterResult:
    path: Path
    sweep_id: str
    episodes: int
    summary: list[str] = field(repr=False)  # for people


def default_path(sweep_file: Path) -> Path:
    return Path(f"{sweep_file.stem}.registration.zip")


async def register(
    lab: LabFolder, plan: Plan, parties: list[Party], path: Path, warn: Callable[[str], None]
) -> RegisterResult:
    """It can be repeated, also with other parties, until an episode has started."""
    if not parties:
        raise InputError("name who is to sign for the plan: --timestamp URL, --witness URL or both")
    check_bundle_path(path, "a registration")
    with services_for(lab):
        async with open_session(lab) as session:
            await _refuse_if_started(session, plan)
            plan = await log_plan(session, plan)
            await log_cap(session, plan.id, plan.cap_usd)
            signers = await _collect(session, parties, None, "the sweep is not registered", warn)
            save_parties(session, plan.id, parties)
            await session.judge.ask(p.Register(plan.id))
            await session.judge.ask(p.Settle(None))
        with atomic_replace(path) as draft:
            selection = Selection(registration=plan.id)
            async with draft_part(lab, draft, selection, BundleOptions()):
                pass
    title, episodes = f"{plan.header.name} ({short(plan.id)})", len(plan.episodes)
    summary = [
        f"registered {title}, of {counted(episodes, 'episode')}, with {_listed(signers)}",
        f"send {shlex.quote(str(path))} to the leaderboard, and then run `scoreledger sweep` "
        "with the same file and options",
    ]
    return RegisterResult(path, plan.id, episodes, summary)


async def get_receipt(
    lab: LabFolder, checkpoint: str, parties: Sequence[Party], warn: Callable[[str], None]
) -> None:
    """For a checkpoint that has just been published."""
    with services_for(lab):
        async with open_session(lab) as session:
            await _collect(session, parties, checkpoint, "the checkpoint got no receipt", warn)
            await session.judge.ask(p.Settle(None))


async def _refuse_if_started(session: Session, plan: Plan) -> None:
    """Before the plan is logged, since `resume` would run a plan that was refused."""
    episodes = await salt_episodes(session, plan.episodes)
    async with replay_lab(session.folder) as replay:
        started = replay.state.started(episode.spec.id for episode in episodes)
    if started:
        raise InputError(
            f"{counted(len(started), 'episode')} of this sweep started already "
            f"({listed(list(map(short, started)), 3)}), and a plan is registered before it runs: "
            "register it in a new --lab"
        )


async def _collect(
    session: Session,
    parties: Sequence[Party],
    checkpoint: str | None,
    otherwise: str,
    warn: Callable[[str], None],
) -> list[Party]:
    """Gives those that signed, of which there is at least one."""
    failures = await ReceiptCollector(session, parties).collect(checkpoint)
    problems = [explain(*failure) for failure in failures.items()]
    if len(failures) == len(parties):
        raise ScoreledgerError(f"{otherwise}: {'; '.join(problems)}")
    for problem in problems:
        warn(problem)
    return [party for party in parties if party not in failures]


def _listed(parties: Sequence[Party]) -> str:
    return " and ".join(map(str, parties))
