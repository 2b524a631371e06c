"""Reads the YAML or JSON of a Harbor job config, which may be a stranger's."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, SequenceNode

from scoreledger.errors import InputError
from scoreledger.files import MAX_SETTINGS_BYTES, SettingsFile, odd_space_in, read_text


class JobFile(SettingsFile):
    @classmethod
    def read(cls, path: Path) -> "JobFile":
        text = read_text(path)
        if path.suffix.lower() == ".json":
            return cls(path, text, SettingsFile.parse(path, text).data)
        try:
            data = yaml.load(text, _Loader)
        except yaml.MarkedYAMLError as error:
            # Its own message quotes the line, which may hold a secret.
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = ", ".join(filter(None, (error.context, error.problem))) + odd_space_in(text)
            raise InputError(f"{path}{line}: it is not valid YAML: {problem}") from error
        except RecursionError as error:
            raise InputError(f"{path} is nested too deeply, or holds an alias of itself") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
            problem = str(error).partition("\n")[0][:200]  # such as of `!!bool perhaps`
            raise InputError(f"{path} is not valid YAML: {problem}") from error
        if not isinstance(data, dict):
            raise InputError(f"{path} must hold a job's settings, such as `datasets:`")
        return cls(path, text, data)

    def _line_of(self, place: str) -> int | None:
        line = None
        # JSON is YAML too, but for its tabs. A key that the file lacks gets its table's line.
        with suppress(yaml.YAMLError, RecursionError, LookupError):
            node = yaml.compose(self.text.replace("\t", " "), yaml.SafeLoader)
            for part in re.findall(r"[^.\[\]]+", place):
                if isinstance(node, SequenceNode) and part.isdecimal():
                    start = node = node.value[int(part)]
                elif isinstance(node, MappingNode):
                    start, node = {str(pair[0].value): pair for pair in node.value}[part]
                else:
                    break
                line = start.start_mark.line + 1
        return line


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: Node) -> Any:
        _checked_size(node, {})
        return super().construct_document(node)


def _checked_size(node: Node, sizes: dict[Node, int]) -> int:
    """Counts its characters, with each alias written out. Each node is visited once."""
    if node not in sizes:
        if isinstance(node, MappingNode):
            _refuse_repeated_keys(node)
            size = sum(_checked_size(one, sizes) for pair in node.value for one in pair)
        elif isinstance(node, SequenceNode):
            size = sum(_checked_size(one, sizes) for one in node.value)
        else:
            size = len(node.value)
        if size > MAX_SETTINGS_BYTES:
            raise InputError(f"its aliases expand to over {MAX_SETTINGS_BYTES:,} characters")
        sizes[node] = size + 1
    return sizes[node]


def _refuse_repeated_keys(node: MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key.value, str) and key.value != "<<":
            if key.value in seen:
                problem = f"{key.value[:80]!r} is given twice, so keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
