"""For a conftest.py to import."""

import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def deploy(project):
    made = []

    def deploy(servers, name="deployment"):
        made.append(Cluster(project, servers, name))
        return made[-1]

    yield deploy
    project.stop_commands()
    for cluster in made:
        cluster.stop()


@pytest.fixture
def lab(deploy):
    """One server and one judge."""
    cluster = deploy(1)
    cluster.first_judge = cluster.judge()
    return cluster
