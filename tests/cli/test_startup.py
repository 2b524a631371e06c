"""What a process loads decides how soon a run begins."""

import subprocess
import sys


def loaded_by(code):
    command = [sys.executable, "-P", "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_help_loads_no_library_that_only_commands_need():
    assert not loaded_by("import scoreledger.cli") & {"asyncio", "duckdb", "msgspec", "rich"}


def test_run_starts_the_judge_before_it_loads_a_slow_library():
    loaded = loaded_by("import scoreledger.cli.execute_plan")
    assert not loaded & {"aiohttp", "duckdb", "harbor", "nats"}


def test_the_judge_loads_nats_without_aiohttp():
    loaded = loaded_by(
        "import scoreledger.judge.__main__\n"
        "from scoreledger.system import fast_start\nfast_start.load_nats()"
    )
    assert loaded & {"aiohttp", "nats"} == {"nats"}


def test_a_program_loads_duckdb_only_when_it_reads_a_table():
    assert "duckdb" not in loaded_by("from scoreledger import Lab")
