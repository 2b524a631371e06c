"""Finds the tests that other tests' data names."""

import re

from tests.support.project import REPOSITORY


def is_a_test(reference):
    """It is written FILE::NAME, with the file's path from tests/."""
    file, _, name = reference.partition("::")
    path = REPOSITORY / "tests" / file
    return path.is_file() and bool(re.search(rf"(?m)^(async )?def {name}\(", path.read_text()))
