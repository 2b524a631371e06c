import html
import re
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.bundles import Forgery
from tests.support.dashboard import viewing
from tests.support.golden import GOLDEN, unpack_lab
from tests.support.processes import processes_of

BUNDLE = GOLDEN / "format-1" / "lab.zip"


def crawl(dashboard):
    """One page of each shape that links lead to, and every episode and submission."""
    pages, shapes, addresses = {}, set(), ["./"]
    for address in addresses:
        shape = re.sub("(?<!id)(?<!event)=[^&]*", "", address)
        is_variant = address.count("=") > 1 + address.startswith(("submission", "download"))
        if shape not in shapes and not is_variant:
            shapes.add(shape)
            pages[address] = page = dashboard.get(address.removeprefix("./"))
            found = re.findall('(?:<a [^>]*href|data-proof)="([^"#]+)"', page.text)
            addresses += map(html.unescape, found)
    return pages


@pytest.mark.thorough
def test_every_link_leads_to_a_page_and_nothing_changes(project):
    unpack_lab(project)
    before, episodes = project.events(), project.column("SELECT episode_id FROM episodes")
    with viewing(project) as dashboard:
        pages = crawl(dashboard)
        for method in ("POST", "PUT", "DELETE"):
            assert dashboard.ask(method=method).status == 405
    assert project.events() == before
    assert {f"episode?id={one}" for one in episodes} <= pages.keys()
    proofs = [page.words for address, page in pages.items() if address.startswith("proof")]
    assert proofs and all(words.startswith("Verified") for words in proofs)
    first = pages[f"episode?id={episodes[0]}"].words
    for entry in ("Submission 0", "Snapshot", "Crash", "Resumed", "the seed is wrong"):
        assert entry in first
    everything = " ".join(page.text for page in pages.values())
    assert "Redacted by Ana: personal data" in everything
    assert "0.25" in [page.text for address, page in pages.items() if "download" in address]


def test_it_answers_only_on_loopback_by_its_own_name(project):
    with viewing(project, BUNDLE, "--secret") as dashboard:
        port = urlsplit(dashboard.url).port
        sockets = [one for p in processes_of(project.root) for one in p.net_connections()]
        assert [one.laddr for one in sockets if one.status == psutil.CONN_LISTEN] == [
            ("127.0.0.1", port)
        ]
        hosts = {"localhost:9": 200, "example.com": 403, f"localhost.example.com:{port}": 403}
        for host, status in hosts.items():
            assert dashboard.ask(Host=host).status == status
        assert "default-src 'none'" in dashboard.get().headers["Content-Security-Policy"]
        assert "cannot use port" in project.error("view", "--port", port)
        for address, said in {
            "episode?id=%27;--": "no episode",
            "curves?x=%3Cb%3E": "cannot be read",
            "episodes?page=0": "cannot be read",
            "?sweep=none": "none",
            "nowhere": "there is no page",
        }.items():
            reply = dashboard.ask(address)
            assert (reply.status, said in reply.words, "<b>" in reply.text) == (404, True, False)
    assert not project.lab.exists()
    assert "there is no file" in project.error("view", "missing.zip")


def test_a_page_is_sent_again_only_once_the_lab_has_changed(project):
    def version():
        return re.search('data-version="(.*?)"', dashboard.get().text)[1]

    with viewing(project) as dashboard:
        unless = {"X-Unless-Version": version()}
        assert dashboard.ask(**unless).status == 204
        assert not project.lab.exists()
        project.cli("run", "circle-packing", "--fake")
        assert "Simulated scores" in dashboard.ask(**unless).words
        project.write("lab/projections/mine.sql", "SELECT 6 * 7 AS answer, '<i>' AS markup")
        assert "answer markup 42 <i>" in dashboard.get("projections").words
        project.write("lab/projections/folded.py", "def fold(_): yield {'made': 'in Python'}")
        assert "made in Python" in dashboard.get("projections").words
        project.cli("trust", "--undo")
        assert "folded.py is not run" in dashboard.get("projections").words
        project.write("lab/projections/mine.sql", "SELECT nothing")
        assert "mine.sql" in dashboard.get("projections").words


def test_an_altered_bundle_is_not_shown_as_verified(project):
    forgery = Forgery(BUNDLE)
    forgery.members[forgery.blob_with("learnt")] += b"!"
    forged = forgery.save(project.root / "file.zip")
    project.error("view", forged, code=1)
    project.error("report", "--format", "html", "--lab", forged, code=1)

    forgery = Forgery(BUNDLE)
    forgery.replace('"score":0.25', '"score":0.95')
    project.error("view", forgery.save(project.root / "score.zip"), code=1)
