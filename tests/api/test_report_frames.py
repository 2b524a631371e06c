"""`Lab` reads the golden lab and its bundles with the figures that the commands print."""

import asyncio
import json
import shutil

import pandas
import pytest

from scoreledger import FakeExecutor, InputError, Lab
from tests.support.golden import GOLDEN, unpack_lab

CHECKPOINT = GOLDEN / "format-1" / "published.txt"
A, B = "fake", "lessons"
SAME_ROWS = {
    "status": lambda lab: lab.status(),
    "status --episodes": lambda lab: lab.status(episodes=True),
    "status lessons": lambda lab: lab.status("lessons"),
    "report --by kind": lambda lab: lab.report(by="kind").groups,
    "report --tag kind=simulated": lambda lab: lab.report(tags={"kind": "simulated"}).groups,
    "report --as-of published.txt": lambda lab: lab.report(as_of=CHECKPOINT).groups,
    "report --kind headline --sweep night": lambda lab: lab.report("night").headline,
    "failures --category provider": lambda lab: lab.failures(category="provider").episodes,
    "failures --summary --sweep night": lambda lab: lab.failures("night").summary,
    f"compare {A} {B}": lambda lab: lab.compare(A, B).summary,
    f"compare {A} {B} --tasks": lambda lab: lab.compare(A, B).tasks,
}


@pytest.fixture
def golden(project):
    unpack_lab(project)
    shutil.copy(CHECKPOINT, project.root)
    return project


def as_printed(frame):
    """JSON has null for NaN, and times in UTC with a Z."""

    def plain(value):
        if isinstance(value, pandas.Timestamp):
            return f"{value.isoformat()}Z"
        return None if pandas.isna(value) is True else value

    records = frame.astype(object).to_dict("records")
    return json.loads(json.dumps([{k: plain(v) for k, v in one.items()} for one in records]))


@pytest.mark.thorough
def test_each_frame_has_the_rows_that_its_command_prints(golden):
    lab = Lab(golden.lab)
    for command, read in SAME_ROWS.items():
        printed, frame = golden.rows(*command.split()), read(lab)
        assert list(frame.columns) == list(printed[0]), command
        assert as_printed(frame) == printed, command


def test_a_bundle_gives_its_labs_figures_inside_an_event_loop(golden):
    async def read(lab):
        comparison = lab.compare(A, B)
        assert "the two differ in evidence" in comparison.notes
        frames = (lab.status(), lab.report().headline, lab.failures().summary, comparison.summary)
        return list(map(as_printed, frames))

    bundle = GOLDEN / "format-1" / "lab.zip"
    commands = ("status", "report --kind headline", "failures --summary", f"compare {A} {B}")
    printed = [golden.rows(*command.split(), "--lab", bundle) for command in commands]
    assert asyncio.run(read(Lab(bundle))) == printed


def test_tags_are_given_as_they_were_to_run(project):
    tags = {"rate": 1e-5, "whole": 2.0, "seed": 3, "on": True, "off": None, "mix": {"b": 1, "a": 2}}
    with Lab(project.lab, executor=FakeExecutor()) as lab:
        call = {"task": project.root / project.task(), "agent": {"name": "a"}}
        asyncio.run(lab.run_many([call, call | {"tags": tags}]))
        assert lab.report().groups["episodes"].sum() == 2
        assert lab.report(tags=tags).groups["episodes"].sum() == 1


def test_no_rows_still_have_their_columns(golden):
    lab = Lab(golden.lab)
    none, some = lab.failures("lessons"), lab.failures()
    assert none.episodes.empty and list(none.episodes.columns) == list(some.episodes.columns)


def test_bad_arguments_are_explained(golden):
    lab = Lab(golden.lab)
    for read, words in (
        (lambda: lab.report("nigth"), "no sweep 'nigth'"),
        (lambda: lab.report(tags=["kind=simulated"]), "tags are a dict"),
        (lambda: lab.report(tags={"kind": "other"}), "no episode has the tag"),
        (lambda: lab.report(by=[1]), "by must be text"),
        (lambda: lab.failures(category="providr"), "no category"),
        (lambda: lab.compare(A, None), "b must be text"),
        (lambda: Lab(golden.root / "absent").status(), "there is no lab"),
    ):
        with pytest.raises(InputError, match=words):
            read()
