"""The commands in the manual that no test runs as they stand, and why.

A command that fits none of these is run. One that fits is checked by `parsing.check`.
"""

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple


class Excuse(NamedTuple):
    pattern: str
    reason: str
    instead: str | Callable | None = None  # what it runs with, in place of what the pattern fits
    test: str | None = None  # one that runs the like
    page: str | None = None  # the only one that it holds on


def _as_an_agent(found):
    return f"scoreledger run circle-packing --local --command {shlex.quote(found[0])}"


# The first that fits counts. What it runs instead may fit another.
EXCUSES = (
    Excuse(r"^\./in-venv (?=scoreledger )", "it installs, and the tests have a venv", instead=""),
    Excuse(r"-m benchmarks\b|\bbenchmarks/\S+\.py", "a long benchmark"),
    Excuse(r"^\.ci/run|\b(pytest|ruff|mypy|lint-imports)\b|-m tests\.", "the checks themselves"),
    Excuse(r"\./in-venv|\bpip3? install|-m venv|\buvx? |git clone|\.venv/", "it installs"),
    Excuse(r"\.ci/docker-engine", "it installs and starts an engine, as root"),
    Excuse(r"^scoreledger .*--model ", "a paid model"),
    Excuse(
        r"--(timestamp|witness)\b",
        "it needs outside parties",
        test="api/test_receipts.py::test_a_witness_that_is_down_costs_nothing_and_signs_later",
    ),
    Excuse(
        r"--replay --task",
        "it needs a bundle with model calls",
        test="runner/replay/test_audit.py::"
        "test_edited_tests_and_a_solution_in_the_image_prove_nothing_on_the_auditor_s_tasks",
    ),
    Excuse(
        r"^scoreledger fetch",
        "a download",
        test="runner/tasks/test_benchmarks.py::test_names_and_globs_fetch_what_they_need_in_run_stream_and_sweep",
    ),
    Excuse(
        r"^scoreledger resume last-night --retry",
        "the made-up job has no tasks to run",
        test="api/test_retry.py::"
        "test_an_imported_job_is_completed_by_harbor_and_its_folder_is_only_read",
    ),
    Excuse(
        r"(tls|nats)://|SCORELEDGER_CREDENTIALS|scoreledger (serve|worker)|--detach|--workers",
        "it needs servers on other machines",
        test="judge/cluster/test_url.py::test_a_url_takes_the_place_of_a_folder",
    ),
    Excuse(
        r"^cd (server-1) && (nats-server --config nats.conf)$",
        "it would look for the other servers, so it only reads its settings",
        instead=r"(cd deployment/\1 && \2 -t)",
    ),
    Excuse(r'^curl .*"\$(JUDGE|SCORELEDGER)_URL/.*', "only an agent can", instead=_as_an_agent),
    Excuse(
        r"scoreledger task check my-task$",
        "it would choose Docker, and takes long in any sandbox",
        instead=r"\g<0> --local",
        test="tasks/test_check.py::test_a_new_task_passes_and_faults_in_an_image_or_a_verifier_do_not",
    ),
    Excuse(r"^scoreledger sweep ", "it runs on guide/sweeps.md", page="README.md"),
    Excuse(r"^scoreledger audit ", "it runs on guide/tutorial.md", page="README.md"),
)

# Another test takes these sections from their pages and runs them.
RUN_ELSEWHERE = {
    ("guide/auditing.md", "A worked dispute"): (
        "api/test_audit.py::test_the_worked_dispute_goes_as_its_page_says"
    ),
}


def excuse_for(command, page):
    fitting = (one for one in EXCUSES if re.search(one.pattern, command))
    return next((one for one in fitting if one.page in (None, page)), None)
