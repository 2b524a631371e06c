import asyncio
import json
from contextlib import suppress

import pytest

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NoAnswerError

STREAMS = (names.EVENTS, names.BLOBS, names.HIDDEN, names.QUEUE)
API_CALLS = [
    *(
        f"STREAM.{verb}.{stream}"
        for verb in ("UPDATE", "DELETE", "PURGE", "MSG.DELETE", "RESTORE", "SNAPSHOT")
        for stream in STREAMS
    ),
    "STREAM.CREATE.COPY",
    f"STREAM.MSG.GET.{names.HIDDEN}",
    f"DIRECT.GET.{names.HIDDEN}",
    f"CONSUMER.CREATE.{names.HIDDEN}.mine",
    f"CONSUMER.DELETE.{names.QUEUE}.any",
]
FORBIDDEN = [
    names.chain_subject("lab"),
    "scoreledger.notice.checkpoint",
    "scoreledger.queue.a.b.c",
    *(f"{api}.{call}" for api in (names.JETSTREAM, names.IMPORTED_JETSTREAM) for call in API_CALLS),
]
ALSO_FORBIDDEN = {
    "submitter": [],
    "worker": ["scoreledger.hidden.a.0", names.judge_subject("direct", "lab")],
    "reader": [
        "scoreledger.blob.a.0",
        *(names.judge_subject(d, "lab") for d in ("work", "direct")),
    ],
}


async def contents(link):
    infos = [await link.request(f"$JS.API.STREAM.INFO.{one}", b"", 10) for one in STREAMS]
    return [(info["config"], info["state"]["messages"]) for info in map(json.loads, infos)]


async def check_refusals(lab, role):
    async with lab.link(role) as link:
        for subject in FORBIDDEN + ALSO_FORBIDDEN[role]:
            with pytest.raises(InputError, match=f"a {role} may not"):
                await link.request(subject, b'{"seq": 1}', 10)
        for subject in (">", "scoreledger.hidden.>", f"{names.inbox_prefix('judge')}.>"):
            with pytest.raises(InputError, match=f"a {role} may not"):
                async with link.exchange(10) as client:
                    await (await client.subscribe(subject)).next_msg(10)


async def try_to_have_the_server_write(lab, role):
    """By naming a stream's subject for a reply, or for a consumer's deliveries."""
    targets = [names.chain_subject("lab"), "scoreledger.blob.a.0"]
    targets += [f"$JS.API.STREAM.DELETE.{names.EVENTS}"]
    async with lab.link(role) as link:
        client = await link.client()
        for number, target in enumerate(targets):
            await client.publish(f"{link.api}.STREAM.MSG.GET.{names.BLOBS}", b'{"seq":1}', target)
            config = {"name": f"c{number}", "deliver_subject": target, "headers_only": True}
            request = json.dumps({"stream_name": names.EVENTS, "config": config}).encode()
            with suppress(InputError, NoAnswerError):
                await link.request(
                    f"{link.api}.CONSUMER.CREATE.{names.EVENTS}.c{number}", request, 5
                )


async def ask_at_the_workers_door(lab, request):
    async with lab.link("worker") as link:
        call = p.encode(p.Call("1", request))
        return p.decode_reply(await link.request(names.judge_subject("work", "lab"), call, 10))


def test_only_a_judge_writes_the_log_or_reads_hidden_data(lab, project):
    task = project.task(final="def grade(path):\n    return {'reward': 7, 'reason': ''}\n")
    lab.cli("submitter", "run", task, *project.local("submit(1)"))

    async def probe():
        async with lab.link("judge") as judge:
            before = await contents(judge)
            assert all(count for _, count in before[:3])
            for role in ALSO_FORBIDDEN:
                await check_refusals(lab, role)
                await try_to_have_the_server_write(lab, role)
            refusal = await ask_at_the_workers_door(lab, p.Publish())
            assert refusal == p.Failure(
                "input", "that request goes to scoreledger.judge.direct.lab"
            )
            await asyncio.sleep(0.5)
            assert await contents(judge) == before
            hidden = await judge.request(f"$JS.API.STREAM.MSG.GET.{names.HIDDEN}", b'{"seq":1}', 10)
            assert json.loads(hidden)["message"]["data"]

    asyncio.run(probe())

    def refusal(role, *arguments):
        [line] = lab.cli(role, *arguments, code=2).err.splitlines()
        return line

    assert "a reader may not run episodes" in refusal("reader", "run", task, "--fake")
    assert "a worker may not start" in refusal("worker", "run", task, "--fake")
    assert "a reader may not read scorers" in refusal("reader", "audit")
    assert "a worker may not read the log" in refusal("worker", "report")
    assert "a submitter may not serve" in refusal("submitter", "serve")
    assert "only judges read" in lab.cli("reader", "verify").out
    assert lab.sql("SELECT reward FROM episodes") == [{"reward": 7}]
