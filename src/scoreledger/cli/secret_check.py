"""The old names, until `report` uses api/secret_check.py."""

from scoreledger.api.secret_check import check_episodes as check_episodes
from scoreledger.api.secret_check import parse_secret_ids


def read_secret_ids(given: list[str] | None, flag: str) -> set[str]:
    return parse_secret_ids(given or (), flag)
