"""The process of one regrade. A TrialConfig comes on stdin, and an Ending leaves on stdout."""

import asyncio
import json
import os
import sys
from typing import Any

import msgspec

from scoreledger.judge.protocol import Ending
from scoreledger.ledger import startup


async def _regrade(config: dict[str, Any]) -> Ending:
    from harbor.models.trial.config import TrialConfig
    from harbor.trial.trial import Trial

    from scoreledger.runner.harbor.endings import regrade_ending

    trial = await Trial.create(TrialConfig.model_validate(config))
    return regrade_ending(await trial.run(), trial.paths.trial_dir)


if __name__ == "__main__":
    startup.begin()
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path.append(os.getcwd())  # for an environment of the user's own
    with answer:
        answer.write(msgspec.json.encode(asyncio.run(_regrade(json.load(sys.stdin)))))
    os._exit(0)
