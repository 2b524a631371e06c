"""What scoreledger adds to a task's Compose files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harbor.environments.base import SandboxBuildFailedError

from scoreledger.system.docker_engine import EngineError
from scoreledger.system.docker_images import Recipe, build_image

MAIN = "main"
SOCKET_FOLDER = "/run/scoreledger"

type Services = dict[str, dict[str, Any]]  # as Compose has resolved them


@dataclass
class Overlay:
    labels: dict[str, str]
    folder: Path  # the task's environment/
    is_cut_off: bool
    builds_again: bool = False
    socket_folder: Path | None = None
    images: dict[str, str] = field(default_factory=dict)  # by service

    async def build(self, services: Services) -> list[str]:
        """Gives the services that are left for Compose to build, at every start."""
        left = []
        for name, service in services.items():
            if "build" in service and name not in self.images:
                # Another service may go by the name that this one gives its image.
                if "image" not in service and (recipe := Recipe.of_service(service, self.folder)):
                    self.images[name] = await self._built(recipe)
                else:
                    left.append(name)
        return left

    async def _built(self, recipe: Recipe) -> str:
        try:
            return await build_image(recipe, again=self.builds_again)
        except EngineError as error:
            raise SandboxBuildFailedError(str(error)) from error

    def do_without_mount(self, error: str) -> bool:
        """Where that is the error. The engine may be on another machine, or in a virtual one."""
        is_refused = self.socket_folder is not None and str(self.socket_folder) in error
        self.socket_folder = None
        return is_refused

    def write(self, path: Path, services: Services) -> None:
        added: Services = {name: {"labels": self.labels} for name in services}
        for name, image in self.images.items():
            added[name] |= {"image": image, "pull_policy": "never"}
        if self.is_cut_off:
            added[MAIN]["network_mode"] = "none"
        if self.socket_folder:
            mount = {"source": str(self.socket_folder), "target": SOCKET_FOLDER, "read_only": True}
            added[MAIN]["volumes"] = [
                {"type": "bind", "bind": {"create_host_path": False}, **mount}
            ]
        # Compose would take a dollar sign in a folder's name for a variable.
        path.write_text(json.dumps({"services": added}).replace("$", "$$"))
