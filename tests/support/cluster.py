"""A lab at a URL: real servers, judges and workers on loopback, each with a disk of its own."""

import asyncio
import json
import random
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import msgspec

from scoreledger.lab.embedded_server import find_server
from scoreledger.lab.location import RemoteLab
from scoreledger.ledger.store import names
from scoreledger.ledger.store.remote_connection import Credentials, RemoteNatsConnection
from tests.support.processes import until


def free_ports(count):
    """Below the range that the system hands out, so no client takes one meanwhile."""
    with ExitStack() as held:
        ports = []
        while len(ports) < count:
            port = random.SystemRandom().randrange(10_000, 30_000)
            try:
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            ports.append(port)
        return ports


def journal(judge):
    return [json.loads(line) for line in judge.err.split("\n")[:-1]]


def has_logged(judge, event):
    assert judge.is_running, judge.err
    return any(line["event"] == event for line in journal(judge))


def seats_of(judge):
    assert judge.is_running, judge.err
    return [[], *(line["seats"] for line in journal(judge) if line["event"] == "seated")][-1]


def http_get(judge, route):
    url = next(line["http"] for line in journal(judge) if line["event"] == "serving")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url + route) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Cluster:
    def __init__(self, project, servers=3, name="deployment"):
        self.project = project
        self.folder = project.root / name
        ports = free_ports(2 * servers)
        self.ports = ports[:servers]
        places = [f"127.0.0.1:{a}:{b}" for a, b in zip(self.ports, ports[servers:], strict=True)]
        project.cli("configure", *places, "--output", self.folder)
        self.url = ",".join(f"tls://127.0.0.1:{port}" for port in self.ports)
        self.servers = {}
        self.home = project.root / f"{name}-home"
        self._machines = 0
        for number in range(1, servers + 1):
            self.start_server(f"server-{number}")

    def start_server(self, name):
        log = self.folder / name / "log"
        with log.open("wb") as output:
            command = [find_server().path, "--config", "nats.conf"]
            self.servers[name] = subprocess.Popen(command, cwd=log.parent, stderr=output)
        until(lambda: b"Server is ready" in log.read_bytes() or self.servers[name].poll())
        assert self.servers[name].poll() is None, log.read_text()

    def kill_server(self, name):
        self.servers[name].kill()
        self.servers[name].wait()

    def stop(self):
        for name in self.servers:
            self.kill_server(name)

    def env(self, role, machine=None):
        return {
            "SCORELEDGER_LAB": self.url,
            "SCORELEDGER_CREDENTIALS": str(self.folder / f"{role}.toml"),
            "XDG_DATA_HOME": str(self.project.root / "machines" / (machine or role)),
        }

    def start(self, role, *arguments, **env):
        return self.project.start(*arguments, **self.env(role) | env)

    def cli(self, role, *arguments, code=0, **env):
        return self.start(role, *arguments, **env).finish(code)

    def rows(self, *arguments):
        return self.cli("reader", *arguments, "--format", "json").rows

    def sql(self, query):
        return self.rows("sql", query)

    def judge(self, home=None):
        judge = self.start("judge", "serve", "--home", home or self.home)
        until(lambda: seats_of(judge))
        return judge

    def worker(self, *flags, **env):
        self._machines += 1
        env = self.env("worker", f"worker{self._machines}") | env
        worker = self.project.start("worker", *flags, **env)
        until(lambda: "is running, with" in worker.err or not worker.is_running)
        assert worker.is_running, worker.err
        return worker

    def link(self, role):
        text = (self.folder / f"{role}.toml").read_bytes()
        credentials = msgspec.toml.decode(text, type=Credentials)
        return RemoteNatsConnection(RemoteLab.of(self.url).servers, credentials)

    def stream_info(self, stream=names.EVENTS):
        async def ask():
            async with self.link("judge") as link:
                return json.loads(await link.request(f"$JS.API.STREAM.INFO.{stream}", b"", 10))

        return asyncio.run(ask())
