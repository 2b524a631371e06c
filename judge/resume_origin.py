"""What a try starts or resumes from, and whether any of that was withheld or redacted."""

import asyncio
from collections.abc import AsyncIterator

from scoreledger.errors import InputError
from scoreledger.judge.episode_context import EpisodeContext, TryIndex, inherited_index
from scoreledger.judge.scoring.sandboxes import why_no_sandbox
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.trees.manifest import read_page, read_root


async def starting_state(
    context: EpisodeContext, spec: EpisodeSpec
) -> tuple[TryIndex, ev.Origin | None]:
    log = context.log
    await _check_task(context, spec)
    if spec.source is None:
        return TryIndex(), None
    origins = log.state.origins(spec)
    if spec.fork and spec.fork.index in log.state.episodes[spec.source].dropped:
        raise InputError(
            f"episode {short(context.id)} is a fork of a snapshot that `scoreledger gc` has "
            "dropped: cancel it, and fork at another"
        )
    if spec.fork and not origins:
        raise InputError("the submissions up to there are still being scored: fork it after that")
    if not (spec.fork or log.state.episodes[spec.source].is_sealed):
        raise InputError("a stream's step cannot start before the one before it has finished")
    await log.flush(ev.episode_chain(spec.source))
    index = await inherited_index(log, spec)
    await _check_not_redacted(context, origins[-1], index)
    return index, origins[-1]


async def check_resumable(context: EpisodeContext) -> None:
    await _check_task(context, context.episode.current.spec)
    await _check_not_redacted(context, context.episode.current, context.index)


async def _check_task(context: EpisodeContext, spec: EpisodeSpec) -> None:
    # In a folder, the runner has checked this very machine.
    is_elsewhere = context.log.connection.is_shared and spec.evidence == "judged"
    if is_elsewhere and (why := await asyncio.to_thread(why_no_sandbox, spec.isolation)):
        raise InputError(f"the judge's machine cannot sandbox a scorer: {why}")
    trees = [(context.blobs, spec.public_tree), (context.blobs, spec.setup_tree)]
    trees += [(context.hidden, spec.private_tree), (context.hidden, spec.hidden_tree)]
    is_withheld = spec.hidden_tree and not await context.hidden.has(spec.hidden_tree)
    if is_withheld or any([await _lacks_part(context, *tree) for tree in trees]):
        raise InputError(
            f"this lab lacks some hidden or redacted files of {spec.task}: "
            "run the sweep's own command again, which stores them"
        )


async def _check_not_redacted(
    context: EpisodeContext, past: ev.Origin | Try, index: TryIndex
) -> None:
    redacted = context.log.state.redacted
    submissions = [index.submissions[one.n] for one in (past.best, past.last) if one]
    trees = (past.work_tree, past.state_tree, past.session_tree)
    refs = [e.content_ref for e in submissions if e.content is None and e.content_ref in redacted]
    gone = [not await context.blobs.has(ref) for ref in refs]
    if any(gone + [await _lacks_part(context, context.blobs, tree) for tree in trees]):
        raise InputError(
            f"episode {short(context.id)} would continue from files or a submission that were "
            "redacted: cancel it, and start afresh with another --tag"
        )


async def _lacks_part(context: EpisodeContext, store: BlobStore, tree: str | None) -> bool:
    redacted = context.log.state.redacted
    if tree and redacted:
        async for ref in _parts(store, tree):
            if ref in redacted and not await store.has(ref):
                return True
    return False


async def _parts(store: BlobStore, tree: str) -> AsyncIterator[str]:
    """Yields each part before reading it."""
    yield tree
    for page in await read_root(tree, store.get):
        yield page
        for entry in await read_page(page, store.get):
            for piece in entry.pieces:
                yield piece
