"""The lists in docstrings, which the reference renders, name everything that the code has."""

import re
from unittest.mock import Mock

import pytest

from scoreledger.api.task_check import declared_checks
from scoreledger.ledger import task_toml
from scoreledger.runner.agents import environment_variables
from scoreledger.runner.episode import agent_api
from scoreledger.runner.harbor import job_config
from scoreledger.runner.planning import sweep_file
from scoreledger.runner.tasks.benchmarks import Benchmark


def named_in(docstring: str) -> set[str]:
    return set(re.findall(r"`\[*([\w.]+)\]*`", docstring))


@pytest.mark.parametrize(
    "table",
    [
        sweep_file._Sweep,
        sweep_file._Arm,
        sweep_file._Retry,
        sweep_file._Snapshots,
        task_toml._OurTable,
        declared_checks._FileTable,
        Benchmark,
    ],
)
def test_each_key_of_a_settings_file_is_described(table):
    assert set(table.__struct_fields__) <= named_in(table.__doc__)


def test_each_refused_key_of_a_job_config_is_named():
    assert set(job_config.REFUSED) <= named_in(job_config.__doc__)


def test_each_variable_of_an_agent_is_described():
    ours = {name for name in environment_variables._RESERVED if name.startswith("SCORELEDGER_")}
    withheld = {"SCORELEDGER_LAB", "SCORELEDGER_CREDENTIALS"}
    assert ours - withheld <= named_in(environment_variables.__doc__)


def test_each_route_is_described():
    routes = {f"{method} {path}" for method, path in agent_api.AgentApi.routes(Mock())}
    assert routes - {"* /final"} == set(re.findall(r"(?m)^- `(.*?)`", agent_api.__doc__))
