"""What the gateway adds to a model call:  python -m benchmarks.gateway [LITELLM]

One client calls a local endpoint that streams Chat Completions, directly and through the gateway,
in turns. It times the first byte of single calls and of many streams at once, and measures what a
long conversation adds to the store. To measure LiteLLM's proxy too, give the `litellm` command of a
virtual environment that has litellm[proxy].
"""

import asyncio
import json
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import aiohttp
from aiohttp import web

from benchmarks.machine import describe_machine
from tests.support.processes import until
from tests.support.project import Project

KEY = "sk-for-the-benchmark-0123456789"
SAMPLES = 200
STREAMS, CHUNKS, CHUNK_GAP_SEC = 200, 100, 0.05
TURNS = 500
# Python's own modules stand for what an agent reads and writes.
TEXT = "".join(path.read_text("utf-8") for path in sorted(Path(os.__file__).parent.glob("*.py")))


def reply_text(turn):
    return TEXT[-600 * (turn + 1) :][:600]


def serve_model(listener):
    """Streams 4 characters an event. A request's `user` says how many, and how far apart."""

    async def complete(request):
        body = await request.json()
        (chunks, gap), text = body["user"].split(), reply_text(len(body["messages"]) // 2)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        head = {"id": f"chatcmpl-{os.urandom(14).hex()}", "object": "chat.completion.chunk"}
        head |= {"created": int(time.time()), "model": "gpt-4o-2024-08-06"}

        async def send(**fields):
            await response.write(f"data: {json.dumps(head | fields)}\n\n".encode())

        for n in range(int(chunks)):
            await send(choices=[{"index": 0, "delta": {"content": text[4 * n : 4 * n + 4]}}])
            await asyncio.sleep(float(gap))
        await send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        await send(choices=[], usage={"prompt_tokens": 1000, "completion_tokens": 100})
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, print=None, backlog=1024)


def conversation(turns):
    """Each turn has a reply of 600 characters, and 2,000 of a command's output."""
    messages = [{"role": "system", "content": TEXT[2_000_000:2_008_000]}]
    for turn in range(turns):
        messages.append({"role": "assistant", "content": reply_text(turn)})
        messages.append({"role": "user", "content": TEXT[2000 * turn : 2000 * (turn + 1)]})
    return messages


def request(messages, chunks=1, gap=0.0):
    fields = {"model": "gpt-4o", "messages": messages, "stream": True, "user": f"{chunks} {gap}"}
    return json.dumps(fields | {"stream_options": {"include_usage": True}}).encode()


async def timed_call(client, route, body):
    """Returns the seconds until the call's first byte, and until its last."""
    url, key = route
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    began = time.perf_counter()
    async with client.post(f"{url}/chat/completions", data=body, headers=headers) as response:
        text = await response.content.readany()
        first = time.perf_counter() - began
        text += await response.read()
    assert text.rstrip().endswith(b"[DONE]"), text[-300:]
    return first, time.perf_counter() - began


async def measure_speed(routes):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        for turns in (10, 100, 400):
            firsts = {name: [] for name in routes}
            for sample in range(SAMPLES):
                # As an agent's do, each request ends with something new.
                news = [{"role": "user", "content": TEXT[-2000 * (sample + 1) :][:2600]}]
                body = request(conversation(turns) + news, gap=0.002)
                for name in random.Random(sample).sample(list(routes), len(routes)):
                    firsts[name].append((await timed_call(client, routes[name], body))[0])
            for name, times in firsts.items():
                median, slow = (statistics.quantiles(times, n=20)[at] * 1000 for at in (9, 18))
                print(
                    f"first byte, request of {len(body) / 1000:,.0f} kB, {name}: "
                    f"median {median:.1f} ms, 95% {slow:.1f} ms"
                )
        for name, route in routes.items():
            bodies = [
                request(
                    [{"role": "user", "content": TEXT[4000 * n :][:4000]}], CHUNKS, CHUNK_GAP_SEC
                )
                for n in range(STREAMS)
            ]
            times = await asyncio.gather(*(timed_call(client, route, body) for body in bodies))
            firsts, lasts = zip(*times, strict=True)
            print(
                f"{STREAMS} streams at once, {name}: first byte median "
                f"{statistics.median(firsts) * 1000:.0f} ms, all ended after {max(lasts):.1f} s"
            )


async def measure_storage(project, route):
    def stored():
        return sum(block.stat().st_size for block in project.lab.glob("store/**/msgs/*.blk"))

    before, sent = stored(), 0
    async with aiohttp.ClientSession() as client:
        for turns in range(TURNS):
            sent += len(body := request(conversation(turns), chunks=150))
            await timed_call(client, route, body)
    grown = stored() - before
    print(
        f"{TURNS} turns: {sent / 1e6:,.0f} MB sent, the last request {len(body) / 1e6:.2f} MB, "
        f"the store grew by {grown / 1e6:.2f} MB, which is {grown / len(body):.2f} times that"
    )


@contextmanager
def litellm_proxy(command, folder, upstream):
    model = {"model": "openai/gpt-4o", "api_base": upstream, "api_key": KEY}
    settings = {"model_list": [{"model_name": "gpt-4o", "litellm_params": model}]}
    settings["general_settings"] = {"master_key": KEY}
    (folder / "litellm.json").write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [command, "--config", folder / "litellm.json", "--host", "127.0.0.1", "--port", port]
    env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def is_up():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health/liveliness"):
            return True

    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(map(str, words), env=env, **quiet) as proxy:
        try:
            until(is_up, 120)
            yield f"http://127.0.0.1:{port}/v1", KEY
        finally:
            proxy.terminate()


def main(litellm=None):
    print(describe_machine())
    with ExitStack() as stack:
        project = Project(stack.enter_context(tempfile.TemporaryDirectory()))
        listener = socket.create_server(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (server := multiprocessing.Process(target=serve_model, args=[listener])).start()
        stack.callback(server.terminate)
        project.env |= {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": KEY}
        flags = ("--model", "openai/gpt-4o", "--budget", "1h")
        agent = stack.enter_context(project.puppet(project.task(), *flags))
        gateway = agent.env["OPENAI_BASE_URL"], agent.env["OPENAI_API_KEY"]
        asyncio.run(measure_storage(project, gateway))
        routes = {"direct": (upstream, KEY), "the gateway": gateway}
        if litellm:
            proxy = litellm_proxy(litellm, project.root, upstream)
            routes["LiteLLM's proxy"] = stack.enter_context(proxy)
        asyncio.run(measure_speed(routes))


if __name__ == "__main__":
    main(*sys.argv[1:])
