import re

import pytest

from scoreledger.ledger import events as ev
from scoreledger.ledger import spec
from scoreledger.ledger.trees.manifest import Entry
from tests.ledger.second_verifier import verify
from tests.support.project import REPOSITORY


def test_a_second_verifier_accepts_a_real_log_and_no_altered_one(project):
    agent = project.local(
        "submit(0.5); must('/usage', {'cost_usd': 1}); raise SystemExit('é \\n\"')"
    )
    project.cli("run", project.task(), *agent, "-n", 2, "--tag", 'odd=},"payloads":[]}')
    lines = project.cli("log", "--raw").out.encode().splitlines(keepends=True)
    proof = (project.cli("key").out.strip(), (project.lab / "checkpoint").read_text())

    events = verify(lines, *proof)
    assert [body["reward"] for _, body in events if "runtime" in body] == [0.5, 0.5]
    for altered in (lines[:-1], [line.replace(b'"reward":0.5', b'"reward":9') for line in lines]):
        with pytest.raises(AssertionError):
            verify(altered, *proof)


def test_the_format_s_page_names_every_type_and_field():
    named = set(re.findall(r"`([\w.]+)`", (REPOSITORY / "docs" / "log-format.md").read_text()))
    parts = [
        ev.Usage,
        ev.Scored,
        ev.Origin,
        ev.Notes,
        ev.Setup,
        Entry,
        spec.EpisodeSpec,
        spec.Limits,
    ]
    parts += [spec.Rules, spec.RetryPolicy, spec.Pacing, spec.Place, *ev.BODY_TYPES.values()]
    fields = {field for part in parts for field in part.__struct_fields__}
    assert (fields | ev.BODY_TYPES.keys()) - named == set()
