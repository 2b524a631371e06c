"""A real judge in the test's own process, on a real server, with the test as its runners."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from scoreledger.judge import protocol as p
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.key import load_key
from scoreledger.judge.server import Judge
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing, RetryPolicy, Rules
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.log import LogReader
from scoreledger.ledger.trees.manifest import Entry, write_manifest
from scoreledger.ledger.verifier import LogVerifier
from scoreledger.runner.lab_session import JudgeClient

SCORER = Path(__file__).with_name("scorer.py").read_text()
_numbers = itertools.count()


@asynccontextmanager
async def judged_lab(root):
    trust(folder := LabFolder(root))
    load_key(folder)
    server = EmbeddedServer(folder)
    with server.in_use():
        async with server.connect("judge") as connection:
            lab = JudgedLab(folder, connection)
            try:
                await lab.start_judge()
                yield lab
            finally:
                await lab.stop_judge()


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


class JudgedLab:
    def __init__(self, folder, connection):
        self.folder = folder
        self.connection = connection
        self.key = load_key(folder)
        self._client = JudgeClient(connection)

    async def ask(self, request):
        async with asyncio.timeout(60):  # a judge may say `Pending` for ever
            return await self._client.ask(request)

    async def start_judge(self):
        self.judge = Judge(self.folder, self.connection)
        self._serving = asyncio.create_task(self.judge.serve())
        await self.ask(p.Hello())

    async def stop_judge(self):
        self.judge.stop()
        await self._serving

    async def kill_judge(self):
        """A judge that has failed writes nothing more, so the log is as its death leaves it."""
        self.judge.failure = self.judge.failure or RuntimeError("killed")
        await self.stop_judge()

    async def writer(self):
        """To leave the log as some other judge would have."""
        log = LogWriter(self.connection, self.key)
        await Checkpointer(self.folder, log).open_log()
        return log

    async def store(self, content):
        blob = Blob.salted(content, self.key.salt_key)
        await BlobStore(self.connection).put(blob)
        return p.Stored(blob.ref)

    async def task(self, *, scorer=SCORER, final=None, **rules):
        """The fields that name a version of a task, whose files it stores."""
        files = {"final.py": final, "score.py": scorer}

        def write(put):
            entries = [
                Entry(name, "file", 0o644, size=len(text), pieces=(put(text.encode()),))
                for name, text in files.items()
                if text
            ]
            return write_manifest(entries, put)

        hidden = BlobStore(self.connection, names.HIDDEN)
        return {
            "task_digest": f"{next(_numbers):064}",
            "rules": Rules(scorer="score.py", final_scorer=final and "final.py", **rules),
            "private_tree": await hidden.fill_from_thread(self.key.salt_key, write),
        }

    async def plan(self, *, limits=None, spec=None, **task):
        """A sweep of one episode. Gives a runner that has not opened it yet."""
        fields = await self.task(**task) | {
            "id": f"{next(_numbers):032}",
            "task": "numbers",
            "agent": "agent",
            "agent_digest": "",
            "agent_ref": "",
            "limits": Limits(**{"time_sec": 600} | (limits or {})),
            "executor": "local",
            "isolation": "none",
            "evidence": "judged",
        }
        planned = EpisodeSpec(**fields | (spec or {}))
        header = ev.SweepPlanned("sweep", 1, RetryPolicy(), Pacing())
        await self.ask(p.Plan(sweep := f"{next(_numbers):032}", header, [planned]))
        return Runner(self, sweep, planned)

    async def run(self, **plan):
        """A runner whose agent has started."""
        return await (await self.plan(**plan)).start()

    async def on_disk(self, episode_id):
        """The episode's events, verified, each with the number of the append that stored it."""
        found, chain = [], ev.episode_chain(episode_id)
        verifier = LogVerifier(self.key.public, [], "every")
        await LogReader(self.connection, verifier).catch_up(
            lambda record, append: found.append((record.event(), append))
        )
        return [(event, append) for event, append in found if event.chain == chain]


class Runner:
    def __init__(self, lab, sweep, spec):
        self.lab, self.sweep, self.spec = lab, sweep, spec
        self.token = f"token {next(_numbers)}"
        self.t = 0.0

    def rival(self):
        return Runner(self.lab, self.sweep, self.spec)

    async def open(self):
        return await self.lab.ask(p.Open(self.sweep, self.spec.id, self.token, 0.0))

    async def start(self):
        assert isinstance(await self.open(), p.Opened)
        await self.ask(p.Begin)
        return self

    async def ask(self, kind, *fields):
        fence = p.FencingToken(self.spec.id, self.token, self.t, False)
        return await self.lab.ask(kind(fence, *fields))

    async def submit(self, content, request=None):
        content = content if isinstance(content, p.Stored) else str(content).encode()
        return await self.ask(p.Submit, request or f"request {next(_numbers)}", content)

    async def end(self, cause="completed", **ending):
        return await self.ask(p.End, None, p.Ending(cause, **ending))

    @asynccontextmanager
    async def scorer_hung(self):
        """Within it, the scorer is at work on a logged submission, whose score will be 1."""
        flag = self.lab.folder.root.parent / f"hung{next(_numbers)}"
        count = len(await self.logged(ev.Submission))
        waiting = asyncio.create_task(self.submit(f"hang {flag}"))
        await until(lambda: asyncio.to_thread(flag.exists))
        await self.wait_for(ev.Submission, count + 1)
        try:
            yield waiting
        finally:
            with suppress(FileNotFoundError):
                flag.unlink()

    async def logged(self, kind=ev.Body):
        events = await self.lab.on_disk(self.spec.id)
        return [event.body for event, _ in events if isinstance(event.body, kind)]

    async def wait_for(self, kind, count=1):
        async def has_come():
            return len(await self.logged(kind)) >= count

        await until(has_come)
        return await self.logged(kind)
