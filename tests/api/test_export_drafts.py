"""How a bundle is written: in one pass, or from the chains that it shows."""

import resource

import pytest
from msgspec.structs import replace

from scoreledger.api import partial_bundle, payload_search
from scoreledger.api.partial_bundle import Selection, draft_part
from scoreledger.api.secret_check import SecretCheck, SecretsFoundError
from scoreledger.errors import InputError, VerificationError
from scoreledger.judge import protocol as p
from scoreledger.judge import sweeps
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.key import load_key
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.export import BundleOptions, draft_whole_lab
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle import excerpt_proofs
from scoreledger.ledger.episode_spec import Limits, Pacing, RetryPolicy
from scoreledger.ledger.merkle import Prover, leaf_hash
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.projections.tables import loader
from tests.support.bundles import Forgery, everything_in
from tests.support.logs import NOTES, SPEC, started
from tests.support.planted import shapes

AGENT = Blob.salted(b"{}", b"agent")
SECRET = shapes()["github"][0]


def header(name):
    return ev.SweepPlanned(name, 1, RetryPolicy(), Pacing())


class WrittenLab:
    """It has the judge's writer, and logs a checkpoint only when it is told to."""

    def __init__(self, folder, connection):
        self.folder, self.path = folder, folder.root.parent / "draft.zip"
        self.log = LogWriter(connection, load_key(folder))
        self.checkpointer = Checkpointer(folder, self.log)

    async def run(self, name, *submissions, notes=NOTES, **fields):
        """A sweep of one episode, both of that name. Gives its submissions' refs."""
        spec = replace(SPEC, id=name, agent_ref=AGENT.ref, limits=Limits(600.0), **fields)
        await sweeps.plan(self.log, p.Plan(name, header(name), [spec]))
        chain, contents = ev.episode_chain(name), [Blob.salted(s, b"") for s in submissions]
        self.log.stage(chain, replace(started(spec=spec), sweep=name))
        self.log.stage(chain, ev.AgentStarted(0))
        for n, content in enumerate(contents):
            self.log.stage(chain, ev.Submission(n, n, str(n), 1, content.ref), content)
            self.log.stage(chain, ev.Verdict(n, 0.5, True, None, notes.ref), notes)
        await self.log.flush(chain)
        await self.checkpointer.refresh()
        return [content.ref for content in contents]

    async def redact(self, episode_id, ref):
        self.log.stage(ev.LAB_CHAIN, ev.Redaction("request", "me", "why", (episode_id,), (ref,)))
        await self.log.flush(ev.LAB_CHAIN)
        await self.checkpointer.refresh()

    async def export_part(self, **selection):
        async with draft_part(self.folder, self.path, Selection(**selection), BundleOptions()) as d:
            return d.replay.state

    async def export_whole(self, redacted=()):
        check = SecretCheck(str(self.folder.root), set())
        async with draft_whole_lab(
            self.folder, self.path, redacted, BundleOptions(), check.note
        ) as draft:
            await check.finish(draft.replay)


@pytest.fixture
async def lab(project):
    trust(folder := LabFolder(project.lab))
    with (server := EmbeddedServer(folder)).in_use():
        async with server.connect("judge") as connection:
            await (lab := WrittenLab(folder, connection)).checkpointer.open_log()
            await BlobStore(connection).put(AGENT)
            yield lab


def test_a_tree_that_begins_with_leaves_gives_the_proofs_of_one_that_grew():
    leaves, grown = [leaf_hash(bytes([n])) for n in range(18)], Prover()
    whole = Prover(b"".join(leaves))
    for size, leaf in enumerate(leaves, start=1):
        (continued := Prover(b"".join(leaves[: size - 1]))).append(leaf)
        grown.append(leaf)
        for at in range(size):
            assert grown.inclusion(at) == continued.inclusion(at) == whole.inclusion(at, size)


async def test_a_part_is_the_same_from_the_cache_and_without_filters(lab, monkeypatch):
    await lab.run("a", b"ours")
    await lab.run("b", b"theirs", model="other")
    await lab.checkpointer.publish()
    await lab.export_part(episodes=["a"])
    assert "ours" in everything_in(lab.path) and "theirs" not in everything_in(lab.path)
    first = lab.path.read_bytes()

    monkeypatch.setattr(loader, "WORTH_CACHING", 1)
    monkeypatch.setattr(partial_bundle, "_MOST_FILTERS", 0)
    await lab.export_part(episodes=["a"])
    assert list(lab.folder.cache.glob("*.parquet"))
    assert lab.path.read_bytes() == first


async def test_a_part_shows_nothing_for_a_plan_that_is_newer_than_its_checkpoint(lab):
    await lab.run("a", b"ours")
    await lab.run("b", b"theirs", model="other")
    await lab.checkpointer.log_checkpoint()
    later = replace(lab.log.state.specs["a"], id="c", predecessor="b")  # a like attempt, after b
    await sweeps.plan(lab.log, p.Plan("c", header("c"), [later]))
    await lab.checkpointer.refresh()
    assert list((await lab.export_part(sweeps=["a"])).specs) == ["a"]
    assert "other" not in everything_in(lab.path)
    with pytest.raises(InputError, match="newer than the lab's checkpoint"):
        await lab.export_part(sweeps=["c"])

    await lab.checkpointer.log_checkpoint()
    assert list((await lab.export_part(sweeps=["a"])).specs) == ["a", "b", "c"]


async def test_a_proof_from_a_wrong_row_is_refused(lab, monkeypatch):
    await lab.run("a", b"ours")
    await lab.checkpointer.log_checkpoint()
    monkeypatch.setattr(excerpt_proofs, "Prover", lambda leaves: Prover(bytes(32) + leaves[32:]))
    with pytest.raises(VerificationError, match="is not part of the log"):
        await lab.export_part(episodes=["a"])


async def test_no_bundle_is_made_with_what_a_later_redaction_removes(lab):
    [ref] = await lab.run("a", b"regretted")
    await lab.checkpointer.log_checkpoint()
    await lab.redact("a", ref)
    for export in (lab.export_whole, lambda: lab.export_part(episodes=["a"])):
        with pytest.raises(InputError, match="a redaction is newer"):
            await export()
    await lab.export_whole([ref])
    assert Forgery(lab.path).find(ref) and "regretted" not in everything_in(lab.path)


async def test_notes_cannot_be_withheld_for_files_that_another_task_shows(lab):
    await BlobStore(lab.log.connection).put(tree := Blob.salted(b"[]", b""))
    notes = Blob.salted(b'{"detail":"a traceback"}', b"")
    rules = replace(SPEC.rules, has_hidden_data=True)
    await lab.run("a", b"1", notes=notes, hidden_tree=tree.ref, rules=rules)
    await lab.export_whole()
    assert "a traceback" not in everything_in(lab.path)
    await lab.run("b", public_tree=tree.ref, model="other")
    with pytest.raises(InputError, match="the very files that another hides"):
        await lab.export_whole()


@pytest.mark.parametrize("n", [0, 5, 11])
async def test_a_secret_is_traced_to_its_payload_in_any_batch(lab, monkeypatch, n):
    monkeypatch.setattr(payload_search, "_SHORT_AT_ONCE", 8)
    texts = [SECRET if at == n else f"harmless {at}" for at in range(12)]
    await lab.run("a", b"harmless")
    refs = await lab.run("b", *map(str.encode, texts), model="other")
    with pytest.raises(SecretsFoundError) as raised:
        await lab.export_whole()
    assert list(raised.value.secrets.values()) == ["github-pat, in a submission of b"]
    await lab.redact("b", refs[n])
    await lab.export_whole([refs[n]])
    assert SECRET not in everything_in(lab.path)


async def test_a_file_that_cannot_grow_is_an_error_that_names_its_folder(lab):
    await lab.run("a", b"ours")
    await lab.export_whole()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (10, lab.path.stat().st_size // 2, lab.path.stat().st_size - 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with pytest.raises(InputError, match=f"cannot write in {lab.path.parent}: File too"):
                await lab.export_whole()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
