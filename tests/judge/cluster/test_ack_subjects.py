"""A server with `js_ack_fc_v2` puts a domain and an account in the subject of each ack."""

import json

import pytest

from scoreledger.lab.embedded_server import find_server, server_version
from scoreledger.ledger.store import names
from tests.support.cluster import has_logged
from tests.support.processes import until


@pytest.mark.skipif(
    server_version(find_server().path) < (2, 14), reason="the flag came with nats-server 2.14"
)
def test_a_worker_acknowledges_and_a_reader_replays_under_the_longer_subjects(deploy, project):
    lab = deploy(1)
    lab.kill_server("server-1")
    config, log = lab.folder / "server-1" / "nats.conf", lab.folder / "server-1" / "log"
    flags = {"feature_flags": {"js_ack_fc_v2": True}}
    config.write_text(json.dumps(json.loads(config.read_text()) | flags))
    lab.start_server("server-1")
    assert "js_ack_fc_v2" in log.read_text()

    def is_refused():
        return "Violation" in log.read_text()

    judge, _ = lab.judge(), lab.worker()
    lab.cli("submitter", "run", project.task(), *project.local("submit(3)"), "--detach")
    until(lambda: has_logged(judge, "sealed") or is_refused())
    until(lambda: not lab.stream_info(names.QUEUE)["state"]["messages"] or is_refused())
    assert not is_refused()
    assert lab.sql("SELECT reward FROM episodes") == [{"reward": 3}]
