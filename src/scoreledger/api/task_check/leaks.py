"""Looks for files that the agent must not see: in its Dockerfile, and in its sandbox."""

import posixpath
import re

from scoreledger.api.task_check.declared_checks import CHECKS_FILE, ChecksFile
from scoreledger.api.task_check.episode_ends import EpisodeEnd
from scoreledger.files import read_text
from scoreledger.runner.tasks.task import Task, copied_by_dockerfile, matches

_FOUND = "LEAKED"
_NO_TOOLS = "CANNOT-SEARCH"
# The root, and whatever else is writable: a read-only mount is the host's, and not the image's.
_SEARCH = r"""
command -v find >/dev/null && command -v sha256sum >/dev/null || {{ echo {no_tools}; exit 1; }}
places=(/)
while read -r _ place _ options _; do
    case $place in / | /proc* | /sys* | /dev*) continue ;; esac
    case $options in rw*) places+=("$place") ;; esac
done < /proc/mounts
! find "${{places[@]}}" -xdev -type f \( {sizes} \) -exec sha256sum {{}} + 2>/dev/null |
    grep -F {hashes} | sed 's/^/{found} /' | head -n 5 | grep .
"""


def _secret_files(task: Task, declared: ChecksFile) -> dict[str, str]:
    """The paths of the files that the agent must not see, by the hash of their content."""

    def is_secret(path: str) -> bool:
        if task.visibility[path] == "hidden":
            return True
        if matches(path, declared.public):
            return False
        # A scorer's instance is often the agent's too. A verifier's files are its answers.
        kinds = r"solution/solve\.\w+" if task.rules else r"(solution|tests)/.+"
        return bool(re.fullmatch(rf"(steps/[^/]+/)?({kinds})", path))

    return {
        task.hashes[path]: path
        for path in filter(is_secret, task.hashes)
        if (task.folder / path).stat().st_size
    }


def search_script(task: Task, declared: ChecksFile) -> str:
    """A script that changes nothing, and fails only if it finds a secret file."""
    if not (wanted := _secret_files(task, declared)):
        return ":"
    sizes = {(task.folder / path).stat().st_size for path in wanted.values()}
    return _SEARCH.format(
        sizes=" -o ".join(f"-size {size}c" for size in sorted(sizes)),
        hashes=" ".join(f"-e {content}" for content in wanted),
        found=_FOUND,
        no_tools=_NO_TOOLS,
    )


def in_dockerfile(task: Task, declared: ChecksFile) -> str | None:
    """scoreledger keeps hidden files out of a build, but plain Harbor does not."""
    wanted, copied = _secret_files(task, declared), list(copied_by_dockerfile(task.folder))
    for path, content in task.hashes.items():
        if content in wanted and matches(path, copied):
            twin = "" if wanted[content] == path else f", the same as {wanted[content]}"
            return f"the Dockerfile copies {path}{twin}: {_fix(task, wanted[content])}"
    return None


def undeclared(task: Task, declared: ChecksFile) -> str | None:
    """Data that only the final scorer names is held out, and bundles would carry it."""
    if not (task.rules and (final := task.rules.final_scorer)):
        return None
    final_text, feedback_text = (
        read_text(task.folder / script, max_bytes=None, errors="replace")
        for script in (final, task.rules.scorer)
    )
    known = {task.hashes[path] for path in task.paths("public")}
    for path in task.paths("private"):
        name = re.compile(rf"""["'/]{re.escape(posixpath.basename(path))}["']""")
        is_open = task.hashes[path] in known or matches(path, declared.public)
        if not is_open and name.search(final_text) and not name.search(feedback_text):
            return (
                f"only {final} reads {path}, which every bundle would hold: list it under `hidden` "
                f"in task.toml, or under `public` in {CHECKS_FILE}"
            )
    return None


def why_unsearched(search: EpisodeEnd) -> str | None:
    if _NO_TOOLS in search.failed_script_output:
        return "the image cannot be searched: it needs find and sha256sum"
    if search.cause == "timeout" or search.exception_type == "AgentTimeoutError":
        return "the image cannot be searched in the agent's time: raise `timeout_sec`"
    return None


def in_sandbox(task: Task, declared: ChecksFile, search: EpisodeEnd) -> str | None:
    """Reads the result of the episode that ran `search_script`."""
    output = search.failed_script_output
    if not (found := re.search(rf"{_FOUND} \\?([0-9a-f]{{64}})  (.*)", output)):
        return None
    path = _secret_files(task, declared)[found[1]]
    return f"the image has {path}, at {found[2]}: {_fix(task, path)}"


def _fix(task: Task, path: str) -> str:
    is_hidden = task.visibility[path] == "hidden"
    return "take it out" + ("" if is_hidden else f", or list it under `public` in {CHECKS_FILE}")
