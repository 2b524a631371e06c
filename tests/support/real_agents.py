"""The real agents, each with the lines that put it into a task's image."""

import shutil

import pytest

_NPM = "RUN npm install --global --prefix /usr/local --no-fund --no-audit"
_IN_IMAGE = {"skip_install": True}
AGENTS = {
    "claude-code": (
        {"model_name": "anthropic/claude-sonnet-4-5"} | _IN_IMAGE,
        f"{_NPM} --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code@2.1.358\n",
    ),
    "codex": ({"model_name": "openai/gpt-5.5"} | _IN_IMAGE, f"{_NPM} @openai/codex@0.177.3\n"),
    "gemini-cli": (
        {"model_name": "gemini/gemini-2.5-flash"} | _IN_IMAGE,
        f"{_NPM} @google/gemini-cli@0.72.0\n",
    ),
    "mini-swe-agent": (
        {"model_name": "openai/gpt-4o", "env": {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}}
        | _IN_IMAGE,
        "RUN pip install --quiet --no-compile mini-swe-agent==2.4.6\n",
    ),
    "terminus-2": ({"model_name": "openai/gpt-4o", "record_terminal_session": False}, ""),
    "steady": ({"model_name": "anthropic/claude-sonnet-4-5"}, ""),
}


def real_agent(name):
    """Its settings, and its lines of a Dockerfile."""
    settings, dockerfile = AGENTS[name]
    needed = "npm" if "npm" in dockerfile else "tmux" if name == "terminus-2" else "sh"
    if not shutil.which(needed):
        pytest.skip(f"{name} needs {needed}")
    return {"name": name} | settings, dockerfile
