"""The SQL of each table, in a file of its name."""

from pathlib import Path


def table_query(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sql").read_text("utf-8")
