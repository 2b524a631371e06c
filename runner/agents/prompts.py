"""An agent's prompt settings.

Give these in `[[agents]]` or with `--agent-arg`. Add `_file` to a key to give a path. The text is
logged and is part of the agent's identity, so it may not hold a secret.

- `prompt` goes before the task's instruction, or around it if it contains `{instruction}`. A local
  agent finds it in `instruction.md`. Your own Harbor class gets it as an argument.
- `system_prompt` is for steady.
- `prompt_template` replaces the whole template of terminus-2, so it must describe the reply format.
  It takes `{instruction}` and `{terminal_state}`. Double any other brace.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scoreledger.errors import InputError
from scoreledger.files import read_text, user_path
from scoreledger.runner.agents.secrets import Scrubber, with_stand_ins

PROMPT, TERMINUS_TEMPLATE = "prompt", "prompt_template"
_KEYS = (PROMPT, TERMINUS_TEMPLATE, "system_prompt")
SETTINGS = (*_KEYS, *(f"{key}_file" for key in _KEYS))
MOST_BYTES = 50_000  # it has to fit among the settings
_INSTRUCTION = re.compile(r"\{\{\s*instruction\s*\}\}|\{instruction\}")


def with_prompt_texts(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings, with each KEY_file replaced by KEY."""
    texts = dict(config)
    for key in _KEYS:
        if (file := texts.pop(f"{key}_file", None)) is not None:
            if texts.get(key) is not None or not isinstance(file, str):
                raise InputError(f"give {key} as text, or {key}_file as a path")
            texts[key] = read_text(folder / user_path(file), max_bytes=MOST_BYTES)
            _check_has_no_secret(key, texts[key])
    for key in (key for key in (PROMPT, TERMINUS_TEMPLATE) if texts.get(key) is not None):
        _check_text(key, texts[key])
    if template := texts.get(TERMINUS_TEMPLATE):
        _check_template(template)
    return texts


def instruction_with(prompt: str | None, instruction: str) -> str:
    """Puts the task's instruction where the prompt marks it, or else after the prompt."""
    return _INSTRUCTION.sub(lambda _: instruction, _with_mark(prompt))


def followed_by(prompt: str | None, extra_instructions: Sequence[str]) -> str:
    return "\n\n".join([_with_mark(prompt), *extra_instructions])


def _with_mark(prompt: str | None) -> str:
    if prompt and _INSTRUCTION.search(prompt):
        return prompt
    return f"{prompt.rstrip()}\n\n{{instruction}}" if prompt else "{instruction}"


def _check_text(key: str, text: object) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"{key} must be some text")
    if len(text.encode(errors="replace")) > MOST_BYTES:
        raise InputError(f"{key} is over {MOST_BYTES:,} bytes: shorten it")
    if re.fullmatch(r"[^\s{}]+\.(md|txt|j2|jinja2?|prompt)", text):
        raise InputError(f"{key} is the text itself: for the file {text}, write {key}_file")
    _check_has_no_secret(key, text)


def _check_has_no_secret(key: str, text: str) -> None:
    """Other settings can have secrets filled in or masked, but a prompt is sent to a model as it
    is."""
    scrubber = Scrubber({key: text})
    if scrubber.for_log(scrubber.settings(text)) != text or with_stand_ins(text, {}) != text:
        raise InputError(
            f"{key} holds a secret, or a secret's name in ${{NAME}} or NAME=VALUE, and it would be "
            "logged and sent to the model: take that out, or write it as $NAME"
        )


def _check_template(template: str) -> None:
    try:
        filled = template.format(instruction="\0", terminal_state="")
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"{TERMINUS_TEMPLATE} takes {{instruction}} and {{terminal_state}}: double every "
            f"other brace ({error})"
        ) from error
    if "\0" not in filled:
        raise InputError(f"{TERMINUS_TEMPLATE} must hold {{instruction}}")
