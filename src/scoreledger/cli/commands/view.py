"""The command that opens the dashboard."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError

_SILENT_SEC = 2.0  # before it says why the address has not come yet


def view(
    bundle: Annotated[
        str | None, typer.Argument(metavar="[BUNDLE]", help="By default, the lab.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="By default, any that is free.")
    ] = 0,
    open_browser: Annotated[
        bool, typer.Option("--open/--no-open", help="Open a browser, where there is a screen.")
    ] = True,
    # Accepted and ignored, since the address always has a token.
    _always_secret: Annotated[bool, typer.Option("--secret", hidden=True)] = False,
    trusted: o.Key = None,
    reward: o.Reward = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Serve a live, read-only dashboard on this machine, at an address with a token.

    Examples:
      scoreledger view
      scoreledger view scores.zip --key lab.key --no-open
    """
    import asyncio
    import tempfile
    import threading

    from scoreledger.api.key_and_checkpoint import open_source
    from scoreledger.dashboard.server import listen, serve
    from scoreledger.projections.database import DatabaseWatcher

    if bundle is not None and not os.path.exists(bundle):
        raise InputError(f"there is no file {bundle}: name a bundle that `export` wrote")
    watcher = DatabaseWatcher(open_source(bundle or lab, trusted, None), reward)

    def announce(url: str) -> None:
        print(url, flush=True)
        say("the dashboard is at that address until you press Ctrl-C")
        if open_browser:
            threading.Thread(target=_open_in_browser, args=[url, folder], daemon=True).start()

    with listen(port) as listener, tempfile.TemporaryDirectory() as folder:
        waiting = threading.Timer(_SILENT_SEC, say, ["reading and verifying the log"])
        waiting.start()
        try:
            if watcher.current()[1] is None:
                say(f"there is no lab at {lab} yet: waiting for one")
        finally:
            waiting.cancel()
        asyncio.run(serve(watcher, listener, announce))


def _open_in_browser(url: str, folder: str) -> None:
    """Through a file in a private folder, since every user can read a browser's command line."""
    import webbrowser

    # With no screen it would start a text browser over the terminal.
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if sys.stdout.isatty() and (has_screen or "BROWSER" in os.environ):
        page = Path(folder, "dashboard.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">\n')
        webbrowser.open(page.as_uri())
