"""An agent that calls its model a number of times, and keeps its place across a resume."""

import textwrap

_CALLER = """
    import http.client, sys, threading, urllib.parse
    url, done = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]), WORK / "done"

    def ask(model="gpt-4o"):
        connection = http.client.HTTPConnection(url.netloc)
        body = json.dumps({"model": model, "messages": [], "stream": True})
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        connection.request("POST", url.path + "/chat/completions", body, key)
        with connection.getresponse() as reply:
            reply.read()
            return reply.status

    def loop():
        for n in range(int(done.read_text() or 0) if done.exists() else 0, CALLS):
            ask()
            done.write_text(str(n + 1))

    threads = [threading.Thread(target=loop) for _ in range(THREADS)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
"""
# About a dollar for the test provider's 100 or so tokens of output.
DOLLAR_A_CALL = (
    "--agent-arg",
    'model_info={"input_cost_per_token": 0, "output_cost_per_token": 0.01}',
)


def _code(calls=1, threads=1, then=""):
    """`then` is more code, which can `ask`."""
    more = textwrap.indent(textwrap.dedent(then), "    ")
    return f"    CALLS, THREADS = {calls}, {threads}{_CALLER}{more}\n"


def caller(project, model="openai/gpt-4o", **work):
    """The command line that runs it."""
    return ("run", project.task(), "--model", model, *project.local(_code(**work), "caller"))


def installed_caller(project, **work):
    """The same as a sweep's agent, which is installed in a sandbox."""
    project.agent(_code(**work), "caller")
    return {"import_path": "harbor_kit:Installed", "model_name": "openai/gpt-4o"}
