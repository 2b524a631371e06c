"""Warns where episodes wait for a worker."""

from collections.abc import Collection

from scoreledger.api.status import unmet_need_warnings
from scoreledger.cli.render.output import warn
from scoreledger.judge import protocol as p


def warn_of_unmet_needs(needs: Collection[tuple[str, ...]], staff: p.ClusterStatus | None) -> None:
    for warning in unmet_need_warnings(needs, staff):
        warn(warning)
