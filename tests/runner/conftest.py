import pytest

from tests.support.sandboxes import Ground, skip_unless_available


@pytest.fixture(params=["bubblewrap", "docker"])
def ground(request, project):
    skip_unless_available(request.param)
    return Ground(project, request.param)
