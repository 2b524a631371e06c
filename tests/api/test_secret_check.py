"""What holds a secret is not made for others, and the error says how to go on."""

import re
import shlex
import subprocess
import sys

import pytest
from msgspec.structs import replace

from scoreledger.ledger.salted_payloads import Blob
from tests.support.bundles import Forgery
from tests.support.jobs import Job, tide_rows, tide_store
from tests.support.planted import leaks, shapes, text_of

PLANTED = shapes()
OUTPUTS = {
    "out.zip": ("export",),
    "jobs": ("export", "--to", "harbor"),
    "tables": ("export", "--to", "csv"),
    "out.html": ("report",),
    "out.md": ("report",),
}
_WITHOUT_RULES = """
from scoreledger.cli import main
from scoreledger.ledger import secret_detection as rules
rules._by_name = rules._in_urls = rules._by_shape = lambda _: ()
main()
"""


def import_unmasked(project, path):
    """As the first release did, which knew no shapes."""
    command = [sys.executable, "-c", _WITHOUT_RULES, "import", path]
    subprocess.run(command, cwd=project.root, env=project.env, check=True, capture_output=True)


def stopped(project, output, *more):
    said = project.cli(*OUTPUTS[output], "--output", output, *more, code=1)
    assert not any(core in said.out + said.err for _, core in PLANTED.values())
    assert not list(project.root.glob(f"*{output}*")) + list(project.root.glob(".*"))
    return said.err


def remedy(said, start):
    [line] = re.findall(f"(?m)^  ({start} .*)", said)
    return shlex.split(line.removeprefix("scoreledger "))


def test_an_old_lab_is_stopped_until_the_printed_command_has_run(project):
    job = Job(project.root / "job")
    agent = {"kwargs": {"model_args": PLANTED["pair"][0]}}
    job.trial("leaky", 1, agent=agent, events=[("tool.end", {"output": text_of(PLANTED)})])
    job.trial("bare copy", 0, events=[("tool.end", {"output": PLANTED["variable"][1]})])
    job.trial("clean", 0, events=[("tool.end", {"output": "kept"})])
    import_unmasked(project, job.finish())
    assert len(leaks(PLANTED, project.lab)) == len(PLANTED)
    commands = {tuple(remedy(stopped(project, one), "scoreledger redact")) for one in OUTPUTS}
    [command] = {tuple(sorted(one[2].split(","))): one for one in commands}.values()
    [clean] = project.column("SELECT episode_id FROM episodes WHERE task = 'clean'")
    project.cli("export", clean, "--output", "clean.zip")
    project.cli("export", "--backup", "--output", "backup.zip")

    project.cli(*command)
    for output, words in OUTPUTS.items():
        project.cli(*words, "--output", output)
    assert leaks(PLANTED, *(project.root / one for one in [*OUTPUTS, "clean.zip"])) == []
    assert "kept" in (project.root / "out.html").read_text()
    assert project.column("SELECT reward FROM episodes ORDER BY task") == [0, 0, 1]
    assert (
        "A bundle cannot be changed"
        in project.cli("report", "--format", "html", "--lab", "backup.zip", code=1).err
    )


def test_work_and_tasks_are_stopped_and_a_fixture_can_be_let_through(project):
    fixture, found, submitted = (PLANTED[kind][0] for kind in ("private key", "github", "stripe"))
    project.task()
    project.write("numbers/environment/key.pem", fixture)
    project.write("numbers/environment/example.env", "DB_PASSWORD=postgres")
    with project.puppet("numbers") as agent:
        (agent.work / "across").write_text("." * 499_980 + f" {found}")
        (agent.work / "harmless").write_text("kept")
        agent.submit(f"size {submitted}")
    said = stopped(project, "out.zip")
    ids = dict(map(reversed, re.findall(r"(?m)^(\w{8})  ([\w-]+), in ", said)))
    assert sorted(ids) == ["github-pat", "private-key", "stripe-access-token"]
    assert "the file environment/key.pem" in said
    assert ids["private-key"] not in stopped(project, "out.html")

    project.cli("export", "--output", "all.zip", *remedy(said, "--allow"))
    allow = ("--allow", ids["private-key"])
    project.cli(*remedy(stopped(project, "out.zip", *allow), "scoreledger redact"))
    project.cli("export", "--output", "out.zip", *allow)
    assert leaks(PLANTED, project.root / "out.zip") == ["private key"]
    assert "takes the ids" in project.error("export", "--output", "x.zip", "--allow", found)


def test_an_export_that_is_refused_logs_no_reveal(project):
    project.task(hidden=["tests/key.pem"])
    project.write("numbers/tests/key.pem", PLANTED["private key"][0])
    project.cli("run", "numbers", *project.local("submit(1)"))
    said = stopped(project, "out.zip", "--reveal")
    assert "the file tests/key.pem" in said
    assert not project.events("reveal")
    project.cli("export", "--reveal", "--output", "out.zip", *remedy(said, "--allow"))
    assert Forgery(project.root / "out.zip").find('"type":"reveal"')


@pytest.mark.parametrize("record", ['{"files": "%s"}', "%s, and no JSON"])
def test_a_malformed_agent_record_is_searched_as_it_is(project, scores, record):
    forgery = Forgery(scores.whole)
    blob = Blob.salted((record % PLANTED["github"][0]).encode(), b"salt")
    forgery.members[f"blobs/{blob.ref}"] = blob.data

    def with_record(event):
        spec = getattr(event.body, "spec", None)
        return replace(event.body, spec=replace(spec, agent_ref=blob.ref)) if spec else event.body

    forgery.sign_again(scores.key, with_record)
    said = stopped(project, "tables", "--lab", forgery.save(project.root / "x.zip"))
    assert "github-pat, in an agent's settings and scripts" in said


@pytest.mark.thorough
def test_a_secret_in_a_signed_body_can_only_be_revoked_and_allowed(project):
    store = tide_store(project.root / "tide", tide_rows("k", note=PLANTED["github"][0]))
    import_unmasked(project, store)
    said = stopped(project, "out.zip")
    assert "cannot be redacted: revoke" in said and "scoreledger redact" not in said
    project.cli("export", "--output", "out.zip", *remedy(said, "--allow"))
