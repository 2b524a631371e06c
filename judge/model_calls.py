"""Model calls in the judge: it admits and logs each, and reads them back for a replay."""

from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext, read_try
from scoreledger.ledger import events as ev
from scoreledger.ledger import recording
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.salted_payloads import Blob


def stage_call(context: EpisodeContext, request: p.LogCall) -> p.Admitted | p.Refused | p.AtCap:
    current, t, call = context.episode.current, context.clock.t, request.call
    if call.request not in context.index.calls:
        if why := current.call_refusal(t) or (
            None if context.episode.agent_is_running else "ended"
        ):
            return p.Refused(why, current.metering.calls)
        if context.sweep.has_reached_cap:
            return p.AtCap()
        ref, inline = _payload(context, request.body)
        context.stage(replace(call, t=t, n=current.metering.calls, request_ref=ref), *inline)
    return p.Admitted(context.index.calls[call.request])


def stage_reply(context: EpisodeContext, request: p.LogReply) -> None:
    if request.reply.n in context.episode.current.metering.open_calls:  # or else it is a repeat
        ref, inline = _payload(context, request.body)
        details = [context.log.salted(request.detail.encode())] if request.detail else []
        detail_ref = details[0].ref if details else None
        reply = replace(request.reply, t=context.clock.t, reply_ref=ref, detail_ref=detail_ref)
        context.stage(reply, *inline, *details)


async def packed_recording(context: EpisodeContext) -> bytes:
    """Packs the current try's recording. A redacted payload is None."""
    state, entries, inline = context.log.state, list[recording.Entry](), dict[str, bytes | None]()

    def note(event: ev.Event, so_far: Try) -> None:
        if entry := recording.entry_of(event, so_far):
            entries.append(entry)
        if isinstance(event.body, ev.ModelRequest | ev.ModelReply):
            refs = (ref for _, ref in ev.named_payloads(event.body))
            inline.update(event.payloads | {ref: None for ref in refs if ref in state.redacted})

    for one, until in recording.lineage(state, context.episode.current):
        await read_try(context.log, one, until, note)
    return p.encode((recording.build(entries), inline))


def _payload(context: EpisodeContext, body: bytes | p.Stored) -> tuple[str, list[Blob]]:
    if isinstance(body, p.Stored):
        return body.ref, []
    blob = context.log.salted(body)
    return blob.ref, [blob]
