"""Registration and receipts, with a real timestamp authority and a real witness."""

import json
import shutil
import time
import warnings
from base64 import b64encode
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from scoreledger import FakeExecutor, InputError, Lab, VerificationError
from scoreledger.api.receipts import TrustedParties, extends, read_registration, sweep_receipts
from scoreledger.judge import protocol as p
from scoreledger.judge.key import load_key
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import find_note
from scoreledger.runner.lab_session import ask_judge
from tests.support.bundles import Forgery, by_the_example, cut_to, everything_in, verify
from tests.support.golden import GOLDEN, unpack_lab
from tests.support.processes import until
from tests.support.project import Project
from tests.support.receipts import (
    AUTHORITY,
    WITNESS,
    http_server,
    needs_witness,
    timestamp_authority,
    witness,
)

PASSWORD = "a-password-for-the-authority"
SWEEP = """
    name = "{name}"
    tasks = ["circle-packing"]
    attempts = {attempts}
    concurrency = 1
    [[agents]]
    name = "{name}-agent"
    model_name = "openai/{name}-model"
"""


def sweep_file(project, name="entry", attempts=3):
    return project.write(f"{name}.toml", SWEEP.format(name=name, attempts=attempts))


def receipts_of(place, sweep_id, trusted):
    return sweep_receipts(verify(place).replay, sweep_id, trusted)


@pytest.fixture
def authority(tmp_path):
    with timestamp_authority(tmp_path / "authority") as started:
        yield started


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    """A lab with other work, which registers a sweep and runs it. A copy then runs it again."""
    project = Project(root := tmp_path_factory.mktemp("entry"))
    file, began = sweep_file(project), time.time()
    with timestamp_authority(root / "tsa") as tsa, witness(root / "witness") as cosigner:
        project.cli("sweep", sweep_file(project, "private", 1), "--fake")
        cosigner.add_log(project.cli("key", "--vkey").out)
        parties = ("--timestamp", tsa.url.replace("//", f"//me:{PASSWORD}@"))
        project.cli("register", file, "--fake", *parties, "--witness", cosigner.url)
        shutil.copytree(project.lab, root / "copy")
        ran = project.cli("sweep", file, "--fake")
        forked = project.cli("sweep", file, "--fake", "--lab", "copy")
    project.cli("export", "--output", "whole.zip")
    project.cli("export", "entry", "--output", "partial.zip")
    project.cli("export", "entry", "--output", "fork.zip", "--lab", "copy")
    trusted = TrustedParties.load([tsa.root], [cosigner.key])
    return SimpleNamespace(
        **{name: root / f"{name}.zip" for name in ("whole", "partial", "fork")},
        file=(path := root / "entry.registration.zip"),
        registration=read_registration(path, trusted),
        trusted=trusted,
        options=("--timestamp-root", tsa.root, "--witness-key", cosigner.key),
        key=load_key(LabFolder(project.lab)),
        tsa=tsa,
        began=began,
        ran=ran,
        forked=forked,
    )


@needs_witness
class TestAnEntry:
    def test_its_registration_proves_the_plan_and_shows_no_other_work(self, entry):
        found = entry.registration
        assert (found.key, found.name, found.episodes) == (str(entry.key.public), "entry", 3)
        assert found.arms == (("entry-agent", "openai/entry-model"),)
        assert found.ledger == found.checkpoint.checkpoint.ledger
        assert found.checkpoint.text.partition("\n\n")[0].count("\n") == 2
        assert entry.began - 1 <= found.registered_at <= time.time()
        assert read_registration(entry.file, TrustedParties()).registered_at is None
        assert "private-agent" not in everything_in(entry.file)
        assert list(Forgery(entry.file).members) == ["checkpoint"]
        assert by_the_example(entry.file, found.key)
        with pytest.raises(InputError, match="is no registration"):
            read_registration(entry.partial, entry.trusted)

    @pytest.mark.parametrize("kind", ["whole", "partial"])
    def test_its_bundles_prove_it_all(self, entry, kind):
        replay = verify(path := getattr(entry, kind)).replay
        found = sweep_receipts(replay, entry.registration.sweep_id, entry.trusted)
        assert "warning" not in entry.ran.err
        assert extends(replay, entry.registration)
        assert found.registered_at == entry.registration.registered_at
        assert found.registered_by == found.sealed_by == (AUTHORITY, WITNESS)
        assert (found.started_before, found.sealed_by_witnesses) == ((), (WITNESS,))
        assert by_the_example(path, entry.key.public) == replay.events

    def test_only_the_auditor_s_own_parties_count(self, entry, authority, tmp_path):
        with witness(tmp_path / "namesake") as namesake:
            others = TrustedParties.load([authority.root], [namesake.key])
        for trusted in (others, TrustedParties.load([], [])):
            found = receipts_of(entry.partial, entry.registration.sweep_id, trusted)
            assert (found.has_receipts, found.registered_at, found.sealed_by) == (True, None, ())
            assert (len(found.started_before), found.largest_gap) == (3, 3)
        assert others and not trusted

    def test_a_sweep_that_ran_before_any_receipt_is_not_proved_to_follow_one(self, entry):
        replay = verify(entry.whole).replay
        earlier, sweep = next(iter(replay.state.sweeps.items()))
        found = sweep_receipts(replay, earlier, entry.trusted)
        assert found.registered_at and found.started_before == tuple(sweep.specs)

    def test_verify_and_audit_say_what_is_checked(self, entry, project):
        assert "which are unchecked" in project.cli("verify", entry.partial).out
        said = project.cli("verify", entry.partial, *entry.options).out
        assert "no episode started before that" in said
        assert f"{AUTHORITY}, {WITNESS} signed for the end of every episode" in said
        assert "entry-agent (openai/entry-model)" in project.cli("verify", entry.file).out
        assert "receipts fall short" in project.cli("audit", entry.fork, *entry.options, code=3).out
        assert Lab(entry.file).verify(timestamp_root=entry.tsa.root).receipts_proved
        assert Lab(entry.file).verify().receipts_proved is None

    def test_a_second_history_gets_no_final_cosignature(self, entry, project):
        assert "lacks a final receipt: the witness" in entry.forked.err
        assert "has cosigned another history" in entry.forked.err
        replay = verify(entry.fork).replay
        found = sweep_receipts(replay, entry.registration.sweep_id, entry.trusted)
        assert extends(replay, entry.registration)
        assert (found.sealed_by, found.sealed_by_witnesses) == ((AUTHORITY,), ())
        assert dict(found.largest_gaps)[WITNESS] == 3
        assert "NO WITNESS" in project.cli("verify", entry.fork, *entry.options, code=3).out

    def test_credentials_reach_the_authority_and_not_the_log(self, entry):
        basic = b64encode(f"me:{PASSWORD}".encode()).decode()
        assert {one["Authorization"] for one in entry.tsa.requests} == {f"Basic {basic}"}
        for said in (everything_in(entry.whole), entry.ran.err, entry.forked.err):
            assert PASSWORD not in said and basic not in said
        assert "127.0.0.1" not in everything_in(entry.whole)

    @pytest.mark.parametrize("is_partial", [False, True])
    def test_receipts_do_not_carry_over_to_a_rewritten_history(self, entry, is_partial, tmp_path):
        """The key's holder names the same receipts in the log that they sign anew."""

        def without_links(event):
            is_start = isinstance(event.body, ev.EpisodeStarted)
            return replace(event.body, receipt=None) if is_start else event.body

        (forgery := Forgery(entry.whole)).sign_again(entry.key, without_links)
        if is_partial:
            cut_to(forgery, list(verify(entry.whole).replay.state.episodes)[-1])
        with pytest.raises(VerificationError, match=r"\(receipt\) of lab.* history was rewritten"):
            verify(forgery.save(tmp_path / "x.zip"))

    def test_a_partial_bundle_cannot_claim_that_a_receipt_covers_more(self, entry, tmp_path):
        forgery = Forgery(entry.partial)
        first, *_, last = forgery.contents["excerpt"]["stages"]
        first["path"] = last["path"]
        with pytest.raises(VerificationError, match="history was rewritten"):
            verify(forgery.save(tmp_path / "x.zip"))
        forgery = Forgery(entry.partial)
        first, *later = forgery.contents["excerpt"]["heads"]
        for heads in later:
            first |= {chain: head for chain, head in heads.items() if chain != "lab"}
        with pytest.raises(VerificationError, match="list of chains is not that of"):
            verify(forgery.save(tmp_path / "x.zip"))

    def test_a_registration_cannot_hide_a_part_of_its_plan(self, entry, tmp_path):
        (forgery := Forgery(entry.file)).withhold('"sweep.episode"', '"attempt":1')
        with pytest.raises(VerificationError, match="no whole plan"):
            read_registration(forgery.save(tmp_path / "x.zip"), entry.trusted)

    def test_another_lab_s_log_does_not_extend_it(self, entry):
        assert not extends(verify(GOLDEN / "format-1" / "lab.zip").replay, entry.registration)


@needs_witness
async def test_a_witness_that_is_down_costs_nothing_and_signs_later(project):
    file = sweep_file(project)
    lab = Lab(project.lab, executor=FakeExecutor())
    with witness(project.root / "witness") as cosigner, lab:
        with pytest.warns(match="key of a new one"):
            cosigner.add_log(lab.key(vkey=True))
        lab.register(file, witness=cosigner.url, output=project.root / "entry.zip")
        cosigner.stop()
        with warnings.catch_warnings(record=True, action="always") as warned:
            rows = await lab.sweep(file)
        assert ["reward" in row.rewards for row in rows] == [True] * 3
        assert any("`scoreledger checkpoint --witness URL`" in str(w.message) for w in warned)
        assert "NONE covers" in str(lab.verify(witness_key=cosigner.key))
        cosigner.start()
        lab.checkpoint(witness=cosigner.url)
        checked = lab.verify(witness_key=project.write("witness.vkey", f"{cosigner.key}\r\n"))
    assert checked.receipts_proved
    assert f"3 episodes for {WITNESS}" in str(checked)


def test_a_resumed_sweep_gets_receipts_while_it_runs(project, authority):
    command = json.dumps(project.puppet_command())
    agent = f'[[agents]]\nname = "puppet"\ncommand = {command}'
    tasks = f'tasks = ["{project.task()}"]\nlocal = true\nattempts = 2\nconcurrency = 1'
    project.cli(
        "register", project.write("s.toml", f"{tasks}\n{agent}"), "--timestamp", authority.url
    )
    first = project.resume_puppet()
    first.exit()
    second = project.await_puppet(first.command)
    until(lambda: len(project.events("receipt")) == 2)
    second.finish()
    trusted = TrustedParties.load([authority.root], [])
    sweep_id = read_registration(project.root / "s.registration.zip", trusted).sweep_id
    found = receipts_of(project.lab, sweep_id, trusted)
    assert (found.largest_gap, found.sealed_by, found.started_before) == (1, (AUTHORITY,), ())


def test_no_url_is_called_for_a_lab_that_someone_else_registered(project, authority):
    file = sweep_file(project, attempts=1)
    project.cli("register", file, "--fake", "--timestamp", authority.url)
    said = project.cli("resume", XDG_DATA_HOME=str(project.root / "elsewhere")).err
    assert "this run gets no receipts" in said
    assert len(authority.requests) == 1
    edited = project.cli("sweep", sweep_file(project, attempts=2), "--fake").err
    assert "this run is NOT registered" in edited


def test_a_sweep_that_has_begun_is_refused_and_nothing_is_logged(project, authority):
    project.cli("sweep", sweep_file(project, attempts=1), "--fake")
    more = sweep_file(project, attempts=2)
    said = project.error("register", more, "--fake", "--timestamp", authority.url)
    assert "1 episode of this sweep started already" in said
    [plan] = project.events("sweep.planned")
    assert not authority.requests
    with pytest.raises(InputError, match="not registered"):
        ask_judge(LabFolder(project.lab), [p.Register(plan.chain.removeprefix("sweep."))])


def test_without_a_receipt_nothing_is_registered(project):
    with http_server(lambda *_: (503, b"\x1b[2Jclosed")) as url:
        parties = ("--timestamp", f"{url}/{PASSWORD}", "--witness", url)
        said = project.error("register", sweep_file(project), "--fake", *parties, code=1)
    assert said.count(r"HTTP 503 (\x1b[2Jclosed)") == 2
    assert PASSWORD not in said
    assert not project.events("sweep.registered", "receipt")
    assert not list(project.root.glob("*.zip"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("register", "entry.toml", "--fake"), "name who is to sign"),
        (("register", "entry.toml", "--fake", "--witness", "witness.test"), "takes a URL"),
        (("checkpoint", "--timestamp", "file:///etc/hosts"), "takes a URL"),
        (("verify", "--timestamp-root", "entry.toml"), "holds no certificate"),
        (("verify", "--timestamp-root", "absent.pem"), "cannot read absent.pem"),
        (("verify", "--witness-key", "entry.toml"), "entry.toml holds no witness's key"),
        (("verify", "--witness-key", "w+00000000+AQ=="), "not of type 4"),
        (("verify", "--witness-key", f"w+00000000+BA{'A' * 42}"), "id does not match"),
    ],
)
def test_bad_input_is_named_and_begins_no_lab(project, arguments, said):
    sweep_file(project)
    assert said in project.error(*arguments)
    assert not project.lab.exists()


def test_a_lab_of_format_1_registers_and_keeps_its_published_checkpoint(project, authority):
    unpack_lab(project)
    published = find_note((GOLDEN / "format-1" / "published.txt").read_text(), "it")
    project.cli("register", file := sweep_file(project), "--fake", "--timestamp", authority.url)
    project.cli("sweep", file, "--fake")
    project.cli("export", "entry", "--output", "entry.zip")
    trusted = TrustedParties.load([authority.root], [])
    registration = read_registration(project.root / "entry.registration.zip", trusted)
    replay = verify(project.root / "entry.zip", None, published).replay
    assert extends(replay, registration)
    assert sweep_receipts(replay, registration.sweep_id, trusted).sealed_by == (AUTHORITY,)
    assert "is a registration" in project.error("export", "--output", "entry.registration.zip")
