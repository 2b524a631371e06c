"""The generated pages are current, the site builds, and every link leads somewhere."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest
from markdown import Markdown

from tests.docs.blocks import DOCS
from tests.support.project import REPOSITORY

_OUTSIDE_THE_SITE = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")
_LOADED = re.compile(r'\bsrc="([^"]+)"|<link [^>]*href="([^"]+)"')


def test_the_generated_pages_are_current():
    generate = runpy.run_path(str(DOCS / "generate.py"))
    committed = {path.stem: path.read_text("utf-8") for path in generate["OUTPUT"].iterdir()}
    current = {name: generate["page"](name) for name in generate["names"]()}
    assert committed == current, "run python docs/generate.py"


def test_the_site_builds_with_search_and_loads_nothing_from_elsewhere(tmp_path):
    """A strict build fails at a broken link or anchor."""
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(REPOSITORY / "mkdocs.yml", tmp_path)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    assert "pass_at_k" in (tmp_path / "site" / "search.json").read_text()
    pages = "".join(page.read_text() for page in tmp_path.rglob("*.html"))
    loaded = {script or link for script, link in _LOADED.findall(pages)}
    assert loaded and [address for address in loaded if "//" in address] == []


def test_the_site_s_menu_has_every_page():
    listed = re.findall(r"\S+\.md", (REPOSITORY / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))


def as_html(page):
    return Markdown(extensions=["fenced_code", "tables", "toc"]).convert(page.read_text("utf-8"))


def broken_links(page):
    for link in re.findall(r'(?:href|src)="([^":]+)"', as_html(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and f'id="{anchor}"' not in as_html(target)):
            yield link


@pytest.mark.parametrize("page", _OUTSIDE_THE_SITE)
def test_the_links_of_a_page_outside_the_site_lead_somewhere(page):
    assert list(broken_links(REPOSITORY / page)) == []


def test_a_missing_file_or_anchor_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text("# Top\n[1](a.md#top) [2](b.md) [3](#end)")
    assert list(broken_links(page)) == ["b.md", "#end"]
