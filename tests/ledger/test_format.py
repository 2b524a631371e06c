import re

from scoreledger.ledger import episode_spec
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.trees.manifest import Entry
from tests.docs.blocks import DOCS


def test_the_format_s_pages_name_every_type_and_field():
    pages = (DOCS / "reference" / name for name in ("log-format.md", "generated/events.md"))
    named = set(re.findall(r"(?:`|### )([\w.]+)", "".join(page.read_text() for page in pages)))
    parts = [
        ev.Usage,
        ev.Scored,
        ev.Origin,
        ev.Notes,
        ev.Setup,
        Entry,
        episode_spec.EpisodeSpec,
        episode_spec.Limits,
    ]
    parts += [
        episode_spec.Rules,
        episode_spec.RetryPolicy,
        episode_spec.Pacing,
        episode_spec.Place,
        *ev.BODY_TYPES.values(),
    ]
    parts += [contents.Contents, contents.Excerpt, contents.Stage, contents.Inclusion]
    fields = {field for part in parts for field in part.__struct_fields__}
    assert (fields | ev.BODY_TYPES.keys()) - named == set()
