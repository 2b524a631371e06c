"""The process of `scoreledger serve`:  python -m scoreledger.judge.cluster URL HOME HOST PORT"""

import asyncio
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from scoreledger.errors import InputError, ScoreledgerError, StoreError
from scoreledger.files import remove_folder
from scoreledger.judge.cluster.monitoring import Monitor, log_event
from scoreledger.judge.cluster.server import ClusterJudge, JudgeHome
from scoreledger.lab.location import RemoteLab
from scoreledger.ledger.store.log import ConflictError
from scoreledger.ledger.store.remote_connection import (
    CREDENTIALS_VARIABLE,
    RemoteNatsConnection,
    own_credentials,
)
from scoreledger.system import event_loop, fast_start

_RESTART_AFTER_SEC = 1.0


async def _serve(lab: RemoteLab, home: JudgeHome, host: str, port: int) -> None:
    if (credentials := own_credentials()).role != "judge":
        raise InputError(
            f"a {credentials.role} may not serve: set ${CREDENTIALS_VARIABLE} to a judge's file"
        )
    home.prepare()
    monitor, has_served = Monitor(), False
    async with (
        RemoteNatsConnection(lab.servers, credentials) as connection,
        monitor.listening(host, port) as url,
    ):
        announce = partial(log_event, "serving", lab=lab.location, home=str(home.root), http=url)
        while True:
            await (judge := ClusterJudge(home, connection, monitor, announce)).serve()
            assert judge.failure is not None
            error, has_served = judge.failure, has_served or judge.is_open
            if judge.is_open:
                log_event("beginning again from the log", error)
                monitor.replays.inc()
            elif isinstance(error, ConflictError) or (has_served and isinstance(error, StoreError)):
                log_event("cannot open the log", error)
            else:
                raise error
            await asyncio.sleep(_RESTART_AFTER_SEC)


async def _until_signalled(lab: RemoteLab, home: JudgeHome, host: str, port: int) -> None:
    serving = asyncio.create_task(_serve(lab, home, host, port))
    for signum in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signum, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving
    remove_folder(home.scorers)
    log_event("left")


if __name__ == "__main__":
    fast_start.begin()
    url, root, host, port = sys.argv[1:]
    try:
        event_loop.run(_until_signalled(RemoteLab.of(url), JudgeHome(Path(root)), host, int(port)))
    except (ScoreledgerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
