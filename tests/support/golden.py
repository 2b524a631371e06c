"""A ready-made lab with forks, a stream, regrades, an import, a redaction and a rotated key."""

import tarfile
from pathlib import Path

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import trust

GOLDEN = Path(__file__).parents[1] / "golden"


def unpack_lab(project, golden=GOLDEN / "format-1", *, trusted=True):
    with tarfile.open(golden / "lab.tar.gz") as archive:
        archive.extractall(project.root, filter="data")
    if trusted:
        trust(LabFolder(project.root / "lab"))
