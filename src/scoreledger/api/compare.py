"""`compare`: whether B did better than A, over the tasks that both ran."""

from scoreledger.api.tables import Warn, When, open_database
from scoreledger.projections import comparison


def compare(
    lab: str,
    a: str,
    b: str,
    *,
    as_harbor: bool = False,
    reward: str | None = None,
    as_of: When = None,
    warn: Warn | None = None,
) -> comparison.Comparison:
    """Each side is a sweep, an agent, a model or NAME=VALUE, or several of those with commas.

    Failures that were not the agent's fault are left out, unless they count `as_harbor`.
    """
    database = open_database(lab, as_of, reward=reward, warn=warn)
    return comparison.compare(database, a, b, as_harbor=as_harbor)
