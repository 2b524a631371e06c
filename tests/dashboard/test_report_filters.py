"""What is published of some runs holds nothing of the others."""

import pytest

from tests.support.project import Project

PROJECTIONS = {
    "plain.sql": "SELECT task, agent, tags, reason, sweep FROM episodes",
    "by_schema.sql": "SELECT 'by_schema ' || task, tags FROM main.episodes",
    "internal.sql": "FROM log.results",
    "everything.sql": "SELECT chain, body::VARCHAR AS body, notes::VARCHAR AS notes FROM events",
    "corrected.sql": "FROM corrections",
    "tagged.sql": "FROM episode_tags",
    "second.sql": "FROM plain",
    "folded.py": """
        def fold(events):
            for event in events:
                if event.type.startswith(("sweep", "redaction", "dispute")):
                    yield {"seen": f"folded {event.chain} {event.body} {event.payloads}"}
    """,
}
SWEEP = """
    name = "{name}"
    tasks = ["{task}"]
    local = true
    tags = {{ {tags} }}
    agents = [{{ name = "{agent}", command = '''{command}''' }}]
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Every word of the other runs begins with `zz`."""
    project = Project(tmp_path_factory.mktemp("narrowing"))
    ours = {"task": project.task("shown"), "tags": 'team = "a"', "agent": "ours"}
    ours["command"] = project.agent("submit(1)")
    others = {"task": project.task("zztask"), "tags": 'team = "zzteam", zzkey = 1'}
    others |= {"agent": "zzagent", "command": project.agent("submit('size zztext')", "zzfile")}
    # The last asks for our episode again, under a name of its own.
    for name, sweep in {"ours": ours, "zzsweep": others, "zzagain": ours}.items():
        project.cli("sweep", project.write(f"{name}.toml", SWEEP.format(name=name, **sweep)))
    other = project.column("SELECT episode_id FROM episodes WHERE task = 'zztask'")[0]
    project.cli("dispute", other, "--reason", "zzdispute", "--author", "zzauthor")
    project.cli("redact", "--containing", "zztext", "--reason", "zzreason", "--author", "zzwho")
    for name, text in PROJECTIONS.items():
        project.write(f"lab/projections/{name}", text)
    return project, other


@pytest.mark.parametrize("form", ["html", "markdown"])
@pytest.mark.parametrize("scope", [("--tag", "team=a"), ("--sweep", "ours")], ids=["tag", "sweep"])
def test_a_narrowed_report_names_no_other_run(lab, scope, form):
    project, other = lab
    published = project.cli("report", *scope, "--format", form).out
    assert "by_schema shown" in published.replace("\\", "") and "folded" in published
    words = ["zztask", "zzteam", "zzkey", "zzagent", "zzfile", "zzsweep", "zzdispute", "zzauthor"]
    words += ["zzreason", "zzwho", other[:12], *["zzagain"] * (scope[0] == "--sweep")]
    assert [word for word in words if word in published] == []


def test_the_whole_report_does_name_them(lab):
    published = lab[0].cli("report", "--format", "html").out
    assert all(word in published for word in ("zztask", "zzteam", "zzdispute", "zzreason"))
