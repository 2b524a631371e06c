import pytest

from tests.support.judge import judged_lab


@pytest.fixture
async def lab(project):
    async with judged_lab(project.lab) as lab:
        yield lab
