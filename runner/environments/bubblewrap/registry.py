"""Pulls images with skopeo. It runs on the host, where the user's mirrors and logins are."""

import asyncio
import hashlib
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from harbor.environments.base import SandboxBuildFailedError

from scoreledger.files import replace_file
from scoreledger.runner.environments.bubblewrap import cache

REGISTRIES_CONF = "CONTAINERS_REGISTRIES_CONF"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MESSAGE = re.compile(r'.*level=fatal msg="(.*)"', re.DOTALL)


class Pulled(NamedTuple):
    digest: str  # of its manifest, or of the list of each platform's, as `docker pull` prints it
    folder: Path  # in skopeo's `dir:` format


class Registries(NamedTuple):
    is_online: bool
    is_anonymous: bool  # for a stranger's task, which must not get the user's private images

    async def pull(self, name: str, digest: str | None = None, *, refresh: bool = False) -> Pulled:
        """As in Docker, a tag keeps the meaning that it had when it was first pulled here."""
        digest = name.partition("@")[2] or digest or await self._look_up(name, refresh)
        if not _DIGEST.fullmatch(digest):
            raise SandboxBuildFailedError(f"cannot pull {name}: {digest[:80]} is not a digest")
        pinned = _pin(name, digest)
        return Pulled(digest, await cache.cached(pinned, partial(self._copy, name, pinned)))

    async def _look_up(self, name: str, refresh: bool) -> str:
        known = cache.place_of(name).with_suffix(".tag")
        if refresh or not known.exists():
            login = ["--no-creds"] if self.is_anonymous else []
            manifest = await self._skopeo(name, "inspect", *login, "--raw", f"docker://{name}")
            replace_file(known, f"sha256:{hashlib.sha256(manifest).hexdigest()}".encode())
        return known.read_text()

    async def _copy(self, name: str, pinned: str, folder: Path) -> None:
        login = ["--src-no-creds"] if self.is_anonymous else []
        await self._skopeo(name, "copy", *login, "--quiet", f"docker://{pinned}", f"dir:{folder}")

    async def _skopeo(self, name: str, *arguments: str) -> bytes:
        if not self.is_online:
            raise SandboxBuildFailedError(f"pulling {name} needs the network: add --allow-network")
        # Older versions do not read the variable.
        settings = os.environ.get(REGISTRIES_CONF)
        options = [f"--registries-conf={settings}"] if settings else []
        process = await asyncio.create_subprocess_exec(
            "skopeo", *options, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        try:
            printed, said = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if process.returncode:
            reason = _MESSAGE.sub(r"\1", said.decode(errors="replace").strip()).replace('\\"', '"')
            raise SandboxBuildFailedError(
                f"cannot pull {name}: check the name, your network and `skopeo login`, or name a "
                f"mirror in registries.conf ({reason[-1000:]})"
            )
        return printed


def _pin(name: str, digest: str) -> str:
    """skopeo takes no name with both a tag and a digest."""
    return re.sub(r":[^/]*$", "", name.partition("@")[0]) + f"@{digest}"
