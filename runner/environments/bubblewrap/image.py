"""Decides what a sandbox starts from, by the task and options alone, so that machines agree.

- **The host's system,** if the Dockerfile is `FROM python:*-slim`, has only plain `COPY`,
  `WORKDIR`, `ENV`, `ARG` and `RUN` lines, and adds no system package or user. The episode's `setup`
  then has a `substitution`.
- **The real image,** for any other task, or with `--env-arg image=real`. `setup` then has the
  digests `image` and `base_images`.
- **Your own root filesystem,** as a folder or tar file with `bash`, `tar`, `find` and the GNU core
  utilities. `--env-arg rootfs=PATH` is the finished image, and `--env-arg base=PATH` stands in for
  the `FROM` image. Only the path is logged, so rename it when you change it.
"""

from pathlib import Path
from typing import Literal

from harbor.environments.definition import should_use_prebuilt_docker_image
from harbor.environments.options import EnvironmentOptions

from scoreledger.errors import InputError
from scoreledger.runner.environments.bubblewrap.dockerfile import (
    Recipe,
    Start,
    UnsupportedError,
    read_recipe,
)
from scoreledger.runner.environments.bubblewrap.dockerfile_scan import last_user
from scoreledger.runner.environments.bubblewrap.real_image import RealImage, Source, check_user
from scoreledger.runner.environments.bubblewrap.registry import Registries
from scoreledger.runner.environments.bubblewrap.stand_in import StandIn

USER_OPTIONS = ("image", "as_root", "rootfs", "base")


class BubblewrapOptions(EnvironmentOptions):
    image: Literal["real"] | None = None  # also where the host's system could stand in
    as_root: bool = False  # also where the task names another user
    rootfs: Path | None = None
    base: Path | None = None
    scratch: Path | None = None  # where sandboxes keep their files; by default $TMPDIR
    hide: list[Path] = []
    offline: bool = False  # also for the build, and whatever the task asks for
    anonymous: bool = False  # pull without the user's logins
    base_images: dict[str, str] = {}  # the digests that a replay needs, by name

    def source(self) -> tuple[Start, Path | None]:
        if sum(map(bool, (self.image, self.rootfs, self.base))) > 1:
            raise InputError("give bubblewrap only one of the options image, rootfs and base")
        if (path := self.rootfs or self.base) and not path.exists():
            raise InputError(f"there is no root filesystem at {path}: name a folder or a tar file")
        return "rootfs" if self.rootfs else "base" if self.base else "host", path


def plan_image(
    context: Path, prebuilt_image: str | None, options: BubblewrapOptions, *, force_build: bool
) -> Recipe | Source:
    """Returns a stand-in's recipe if one will do, and otherwise the real image's source."""
    start, _ = options.source()
    reason = "image=real"
    if not options.image:
        try:
            return read_recipe(context, prebuilt_image, start)
        except UnsupportedError as error:
            if start != "host":
                raise InputError(
                    f"{start}=PATH cannot provide {error}: leave it out to build the real image"
                ) from error
            reason = str(error)
    is_prebuilt = should_use_prebuilt_docker_image(
        context, docker_image=prebuilt_image, force_build=force_build
    )
    source = Source.read(context, prebuilt_image if is_prebuilt else None, reason)
    check_user(last_user(source.dockerfile), as_root=options.as_root)
    return source


def choose_image(
    context: Path,
    prebuilt_image: str | None,
    options: BubblewrapOptions,
    hidden: list[Path],
    *,
    force_build: bool,
) -> StandIn | RealImage:
    plan = plan_image(context, prebuilt_image, options, force_build=force_build)
    if isinstance(plan, Source):
        registries = Registries(not options.offline, options.anonymous)
        return RealImage(plan, hidden, registries, options.base_images, options.as_root)
    return StandIn(plan, context, *options.source(), hidden, not options.offline)
