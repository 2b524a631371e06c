"""The process of one regrade. A TrialConfig comes on stdin, and an Ending leaves on stdout."""

import asyncio
from typing import Any

from scoreledger.judge.protocol import Ending
from scoreledger.runner.harbor.answering import answer_and_exit


async def _regrade(config: dict[str, Any]) -> Ending:
    from harbor.models.trial.config import TrialConfig
    from harbor.trial.trial import Trial

    from scoreledger.runner.environments.docker.environment import register_as_docker
    from scoreledger.runner.harbor.endings import regrade_ending
    from scoreledger.system.docker_engine import OWNER_LABEL

    register_as_docker({OWNER_LABEL: config["trial_name"].rpartition("__")[2]})
    trial = await Trial.create(TrialConfig.model_validate(config))
    return regrade_ending(await trial.run(), trial.paths.trial_dir)


if __name__ == "__main__":
    answer_and_exit(lambda config: asyncio.run(_regrade(config)))
