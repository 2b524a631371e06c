"""Starts an agent from what the log holds of it: for a resume, or on a worker."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.files import replace_file
from scoreledger.runner.agents.from_settings import AgentLauncher, AgentRecord, NamedFile
from scoreledger.runner.agents.source_files import named_files


def launcher_for_resume(record: AgentRecord, scratch: Path) -> AgentLauncher:
    """Restores a missing script from the log, into `scratch`. Refuses an edited one, which would be
    another agent under the same name."""
    config = record.config_to_run()
    if _is_lost_module(record):
        for file in record.files:
            (scratch / file.word).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file.word).write_bytes(file.script or b"")
        return AgentLauncher.of(config, scratch)
    command, folder = config.get("command", ""), Path(record.folder)
    for file in record.files:
        if not (file.script is not None or file.is_input) or not file.has_changed():
            continue
        mention = _mention_of(file)
        if file.script is None or os.path.exists(file.path) or not mention.search(command):
            raise InputError(
                f"{file.path} has changed since its episodes were planned: put it back, "
                "or drop them with `scoreledger cancel`"
            )
        copy = scratch / re.sub(r"[^\w.-]", "_", Path(file.path).name)
        if copy.exists():
            copy = copy.with_stem(f"{copy.stem}_{file.sha256[:8]}")
        copy.write_bytes(file.script)
        copy.chmod(0o755)
        command = mention.sub(str(copy).replace("\\", r"\\"), command)
    if command:
        config = config | {"command": command}
    return AgentLauncher.of(config, folder if folder.is_dir() else scratch)


def launcher_on_worker(record: AgentRecord, scratch: Path) -> AgentLauncher:
    """Runs the agent in its own folder, if this machine has the same files there. Otherwise it runs
    under `scratch`, with its scripts from the log."""
    config, folder = record.config_to_run(), Path(record.folder)
    if not folder.is_dir() or _missing_files(record, config, folder):
        folder = _rebased(folder, scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for file in record.files:
            config = _place_file(file, config, scratch)
        if missing := _missing_files(record, config, folder):
            raise InputError(
                f"the agent names {missing[0].word}, which is not on the log: put the same "
                f"file at {missing[0].path} on this worker"
            )
    return AgentLauncher.of(config, folder)


def _is_lost_module(record: AgentRecord) -> bool:
    """Whether it is a Python class whose files are all gone, and all on the log."""

    def can_come_back(file: NamedFile) -> bool:
        is_inside = not os.path.isabs(file.word) and ".." not in Path(file.word).parts
        return is_inside and file.script is not None and not os.path.exists(file.path)

    is_module = "import_path" in record.config and bool(record.files)
    return is_module and all(map(can_come_back, record.files))


def _mention_of(file: NamedFile) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w./~$-]){re.escape(file.word)}(?![\w./-])")


def _missing_files(record: AgentRecord, config: dict[str, Any], folder: Path) -> list[NamedFile]:
    found = named_files(config, folder).hashes.values()
    return [
        file
        for file in record.files
        if file.sha256 not in found
        # What a trial's settings name is not among the agent's own.
        and not (file.is_input and not replace(file, path=str(folder / file.word)).has_changed())
    ]


def _place_file(file: NamedFile, config: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """Writes a script under `scratch`, or links a data file. Returns settings for that path."""
    for passed in Path(file.path).parents:  # a path with .. in it leads through more folders
        _rebased(passed, scratch).mkdir(parents=True, exist_ok=True)
    copy = _rebased(Path(file.path), scratch)
    if file.script is None:
        if not copy.is_symlink():
            copy.symlink_to(file.path)
        return config
    if not copy.exists() or copy.read_bytes() != file.script:
        replace_file(copy, file.script, mode=0o755, durable=False)
    is_absolute = file.word.startswith(("/", "~", "$"))
    if "command" in config and is_absolute and (file.word != file.path or file.has_changed()):
        return config | {"command": _mention_of(file).sub(lambda _: str(copy), config["command"])}
    return config


def _rebased(path: Path, scratch: Path) -> Path:
    """The same absolute path, with `scratch` as its root."""
    return scratch / os.path.normpath("/" / path).lstrip("/")
