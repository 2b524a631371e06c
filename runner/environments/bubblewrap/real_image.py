"""A task's own image: its Dockerfile built on its real base images, or its `docker_image`.

Install `skopeo`, and `buildah` 1.28 or later. Here-documents and `RUN --mount=type=bind` need 1.33.
The image needs `bash`.

skopeo pulls with your logins, and the mirrors in `registries.conf` or
`$CONTAINERS_REGISTRIES_CONF`. A tag keeps the image that it first gave, until you give
`--env-arg force_build=true`. The build sees your proxy variables, but none of your files or logins.
While it runs, the cache holds a whole copy of the image for each layer of its base.

Changing a user or an owner succeeds, but does nothing. So `apt-get install` works, and a program
that refuses to run as root, such as PostgreSQL, does not. An `ENTRYPOINT` starts with the sandbox,
and again on a resume.
"""

import asyncio
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harbor.environments.base import SandboxBuildFailedError

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.runner.environments.bubblewrap import buildah, cache, root_files
from scoreledger.runner.environments.bubblewrap.description import Description
from scoreledger.runner.environments.bubblewrap.dockerfile import DEFAULT_PATH, is_root
from scoreledger.runner.environments.bubblewrap.dockerfile_scan import (
    base_images,
    check_name,
    newer_syntax,
)
from scoreledger.runner.environments.bubblewrap.registry import Pulled, Registries
from scoreledger.system import docker_images

# Two of those that Docker gives. They hold only for the sandbox's own files and network.
_CAPABILITIES = ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_NET_BIND_SERVICE")
_DESCRIPTION = "image.json"


@dataclass(frozen=True)
class Source:
    dockerfile: str
    context: Path | None
    reason: str  # why the host's system does not stand in

    @classmethod
    def read(cls, context: Path, prebuilt_image: str | None, reason: str) -> "Source":
        if prebuilt_image:
            check_name(prebuilt_image)
            return cls(f"FROM {prebuilt_image}\n", None, reason)
        path = context / "Dockerfile"
        text = read_text(path, max_bytes=None, errors="replace") if path.is_file() else ""
        base_images(text := text.replace("\r\n", "\n"))  # so that a mistake is refused early
        return cls(text, context, reason)

    def why_unbuildable(self) -> str | None:
        """Why this machine cannot build the image, if it cannot."""
        if obstacle := buildah.why_unavailable():
            return f"it needs its real image because of {self.reason}, but {obstacle}"
        if not buildah.is_recent() and (found := newer_syntax(self.dockerfile)):
            return f"its Dockerfile has {found}: install {buildah.RECENT}"
        return None


@dataclass(frozen=True)
class RealImage:
    source: Source
    hidden: list[Path]
    registries: Registries
    pinned: Mapping[str, str]  # digests to take for base images, whatever their tags now mean
    as_root: bool

    def mounts(self) -> list[str]:
        return list(_CAPABILITIES)

    def substitution(self) -> None:
        return None

    async def copy_to(self, root: Path, *, rebuild: bool) -> Description:
        if obstacle := await asyncio.to_thread(self.source.why_unbuildable):
            raise SandboxBuildFailedError(obstacle)
        pull = partial(self.registries.pull, refresh=rebuild)
        names = base_images(self.source.dockerfile)
        bases = {name: await pull(name, self.pinned.get(name)) for name in names}
        inputs = [self.source.dockerfile, await self._context_hash(), _digests(bases)]
        built = await cache.cached(inputs, partial(self._build, bases), rebuild=rebuild)
        description = Description.load(built / _DESCRIPTION)
        check_user(description.user, as_root=self.as_root)
        await root_files.copy(built / "root", root)
        return description

    async def _context_hash(self) -> str | None:
        if (context := self.source.context) is None:
            return None
        return await asyncio.to_thread(
            docker_images.Recipe(context, context / "Dockerfile").image_name
        )

    async def _build(self, bases: dict[str, Pulled], draft: Path) -> None:
        inspected = await buildah.build(
            self.source.dockerfile,
            self.source.context,
            {name: base.folder for name, base in bases.items()},
            draft,
            hidden=self.hidden,
            is_connected=self.registries.is_online,
        )
        config = inspected["Docker"]["config"]
        user = config.get("User") or "root"
        env = {"PATH": DEFAULT_PATH, "HOME": await _home_of(user, draft / "root")}
        description = Description(
            env=env | dict(one.partition("=")[::2] for one in config.get("Env") or ()),
            workdir=posixpath.normpath(posixpath.join("/", config.get("WorkingDir") or "")),
            entrypoint=config.get("Entrypoint") or [],
            user=user,
            digest=f"sha256:{inspected['FromImageID']}",
            bases=_digests(bases),
        )
        description.save(draft / _DESCRIPTION)


def check_user(user: str | int | None, *, as_root: bool) -> None:
    """Root could read what the task keeps from that user, so it is used only on request."""
    if not (is_root(user) or as_root):
        raise InputError(
            f"bubblewrap cannot provide a user other than root ({str(user)[:80]}): use Docker, or "
            "run it all as root with --env-arg as_root=true"
        )


def _digests(bases: Mapping[str, Pulled]) -> dict[str, str]:
    return {name: base.digest for name, base in bases.items()}


async def _home_of(user: str, root: Path) -> str:
    if is_root(user):
        return "/root"
    _, accounts = await root_files.run_confined("head -c 1M etc/passwd", root)
    for fields in (line.split(":") for line in accounts.splitlines()):
        if len(fields) > 5 and user.partition(":")[0] in (fields[0], fields[2]):
            return fields[5]
    return "/"
