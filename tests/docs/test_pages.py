"""Does what each page of the manual says, from its first block to its last.

A new page needs nothing here. stages.py gives a page what it supposes, excuses.py lists the
commands that cannot run, and snippets.py has a reader for each kind of TOML.
"""

import json
import os
import re
from contextlib import ExitStack, chdir, closing
from functools import cached_property

import pytest
import typer

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import judge_service, store_in_use
from tests.docs import parsing, snippets
from tests.docs.blocks import PAGES, blocks_in, commands_in
from tests.docs.excuses import EXCUSES, RUN_ELSEWHERE, excuse_for
from tests.docs.references import is_a_test
from tests.docs.shell import Shell
from tests.docs.stages import STAGES, Stage, an_episode, clone
from tests.support.sandboxes import skip_unless_available

_NOT_CODE = ("", "text", "mermaid")
_LOOKS_LIKE_CODE = re.compile(r"(?m)^(\$ |(scoreledger|\./in-venv|python3?|pip|import|def) )")
_NEEDS_BUBBLEWRAP = re.compile(r"--env bubblewrap|scoreledger (audit|leaderboard check) \S+\.zip")
_NEEDS_AN_IDLE_LAB = re.compile(r"--rotate|runs/cli|scoreledger gc")
_INHERITED = ("HARBOR_TELEMETRY", "LITELLM_LOCAL_MODEL_COST_MAP", "SCORELEDGER_REGISTRY")
_INHERITED += ("XDG_CACHE_HOME", "XDG_DATA_HOME", "PYTHONPATH", "TMPDIR", "LANG")


class Reader:
    """Someone with a clone, and no model key, Docker engine or mirror."""

    def __init__(self, project, page):
        self._project, self._page, self._names = project, page, {}
        project.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": f"{parsing.PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(project.root / "home"),
            "DOCKER_HOST": f"unix://{project.root}/no-engine",
            "SCORELEDGER_MIRROR": str(project.root / "no-mirror"),
            "SCORELEDGER_AUTHOR": "a reader",
        }
        clone(project)
        self._shell = Shell(project.root, project.env, project.root / ".shell")
        self._services = ExitStack()

    def close(self):
        self._shell.close()
        self._services.close()

    def _keep_services_for(self, command):
        """So that not every command has to start the lab's server and judge."""
        with self._services.pop_all():
            if self._project.lab.exists() and not _NEEDS_AN_IDLE_LAB.search(command):
                folder = LabFolder(self._project.lab)
                self._services.enter_context(store_in_use(folder))
                self._services.enter_context(judge_service(folder).in_use())

    def follow(self, block):
        match block.language:
            case "sh":
                self._shell.run(f"cd '{self._project.root}'")
                for command in commands_in(block.text):
                    self._type(command)
            case "python":
                snippets.run_python(self._project, block.text, self._names)
            case "sql":
                snippets.run_sql(self._project, block.text)
            case "toml":
                snippets.load_toml(self._project, block.text)
            case "json":
                json.loads(block.text)
            case other:
                is_prose = other in _NOT_CODE and not _LOOKS_LIKE_CODE.search(block.text)
                assert is_prose, f"mark this as sh, python, sql, toml or json:\n{block.text}"

    def _type(self, command):
        if excuse := excuse_for(command, self._page):
            if excuse.instead is None:
                with chdir(self._project.root):
                    parsing.check(command)
            else:
                self._type(re.sub(excuse.pattern, excuse.instead, command))
            return
        if _NEEDS_BUBBLEWRAP.search(command):
            skip_unless_available("bubblewrap")
        self._keep_services_for(command)
        command = re.sub(r"\b(EPISODE|5d6708cc)\b", lambda _: self._episode, command)
        self._shell.run(re.sub(r"\bKEY\b", '"$(scoreledger key)"', command))

    @cached_property
    def _episode(self):
        return an_episode(self._project)


def follow(project, page, markdown):
    stage = STAGES.get(page, Stage())
    with closing(Reader(project, page)) as reader:
        for prepare in stage.before:
            prepare(project)
        for block in blocks_in(markdown):
            if (page, block.section) not in RUN_ELSEWHERE:
                reader.follow(block)
        if stage.after:
            assert project.column(stage.after) == [True]


@pytest.fixture(autouse=True)
def activated_venv(monkeypatch):
    monkeypatch.setenv("PATH", str(parsing.PROGRAMS), prepend=os.pathsep)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_s_blocks_work_in_order(project, page):
    follow(project, page, PAGES[page].read_text())


@pytest.mark.parametrize(
    ("language", "text", "said"),
    [
        ("sh", "true\nscoreledger report --colour", "No such option"),
        ("sh", "false | cat", "exit code 1"),
        ("sh", "echo 'open", "cannot read"),
        ("sh", "scoreledger run tsp-tour --agent steady --model a/b --bugdet 1h", "No such option"),
        ("sh", "scoreledger run tsp --agent steady --model a/b", "no task"),
        ("sh", "./in-venv --dev python -m benchmarks.nothing", "no module"),
        ("toml", "novel = 1", "add a reader"),
        ("bash", "true", "mark this"),
        ("", "scoreledger report", "mark this"),
    ],
)
def test_a_wrong_block_on_a_new_page_fails(project, language, text, said):
    with pytest.raises((AssertionError, typer.TyperException), match=said):
        follow(project, "new.md", f"# New\n\n```{language}\n{text}\n```\n")


def test_what_is_said_of_pages_and_of_other_tests_is_still_so():
    assert STAGES.keys() <= PAGES.keys()
    for excuse in EXCUSES:
        assert excuse.test is None or is_a_test(excuse.test), excuse
        pages = [PAGES[excuse.page]] if excuse.page else PAGES.values()
        assert any(re.search(f"(?m){excuse.pattern}", page.read_text()) for page in pages), excuse
    for (page, section), test in RUN_ELSEWHERE.items():
        assert section in {block.section for block in blocks_in(PAGES[page].read_text())}
        assert is_a_test(test)
