"""A lab's public key and checkpoint: as its owner publishes them, and as a reader gives them."""

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.judge_process import rotate_key
from scoreledger.lab.pinned_keys import public_key_of


def public_key(lab: LabFolder, *, rotate: bool = False) -> str:
    """With `rotate`, the key is first replaced by a new one. The lab must be idle for that."""
    lab.must_exist()
    if rotate:
        rotate_key(lab)
    return str(public_key_of(lab))


def checkpoint(lab: LabFolder) -> str:
    """Signs the log's root, and logs that it is published. It begins the lab if there is none."""
    from scoreledger.judge import protocol as p
    from scoreledger.runner.lab_session import ask_judge

    [reply] = ask_judge(lab, [p.Publish()])
    assert isinstance(reply, p.Published)
    return reply.text
