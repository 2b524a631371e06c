from tests.support.cluster_fixtures import deploy, lab  # noqa: F401
