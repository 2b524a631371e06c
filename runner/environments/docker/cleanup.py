"""Removes what an episode has on the engine, and nothing else.

scoreledger removes only what bears its label, `scoreledger.owner`. An episode that is never resumed
keeps its saved image, and its containers too if every process was killed. While nothing runs, this
removes them all:

```sh
project='{{.Label "com.docker.compose.project"}}'
docker ps --all --filter label=scoreledger.owner --format "$project" |
  sort -u | xargs -r -I % docker compose -p % down --volumes --timeout 0
docker image prune --all --filter label=scoreledger.owner
```
"""

from contextlib import suppress

from scoreledger.system.docker_engine import OWNER_LABEL, engine, remove_containers

PROJECT_LABEL = "com.docker.compose.project"


def trial_name(task: str, owner: str) -> str:
    """Harbor names a trial's Compose projects after it. It cuts a long name short, and the owner
    must stay in it."""
    return f"{task[:24]}__{owner}"


def remove_sandboxes(owner: str) -> None:
    from docker.errors import NotFound

    with engine() as client:
        remove_containers(client, owner)
        of_compose = {"label": PROJECT_LABEL}
        networks = client.api.networks(filters=of_compose)
        volumes = client.api.volumes(filters=of_compose)["Volumes"] or []
        for found in (*networks, *volumes):
            if f"__{owner}__" in found["Labels"][PROJECT_LABEL]:
                with suppress(NotFound):
                    if found in networks:
                        client.api.remove_network(found["Id"])
                    else:
                        client.api.remove_volume(found["Name"])


def remove_saved_systems(owner: str) -> None:
    from docker.errors import APIError

    with engine() as client:
        saved = client.api.images(all=True, filters={"label": f"{OWNER_LABEL}={owner}"})
        # The newest first, since it lies on those of earlier epochs.
        for image in sorted(saved, key=lambda image: -image["Created"]):
            with suppress(APIError):  # it went with its child, or the user has a container of it
                client.api.remove_image(image["Id"], force=True)
