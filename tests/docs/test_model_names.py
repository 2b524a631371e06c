"""A model that the manual tells people to use has a price, and no announced end.

The table is that of the pinned LiteLLM, so only a new pin can fail this, never the date.
"""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parents[2]
_MODEL = re.compile(r"\b(?:claude-(?!code)|gpt-|gemini-(?!cli))[\w.-]*\w")
_TABLE = "litellm/model_prices_and_context_window_backup.json"


def test_every_model_named_to_users_is_current():
    table = json.loads(distribution("litellm").locate_file(_TABLE).read_text())
    files = [ROOT / "README.md", *ROOT.glob("src/scoreledger/cli/**/*.py")]
    files += ROOT.glob("docs/**/*.md")
    files += [path for kind in ("py", "toml", "md") for path in ROOT.glob(f"examples/**/*.{kind}")]
    named = {name: path.name for path in files for name in _MODEL.findall(path.read_text())}
    assert named
    assert {name: page for name, page in named.items() if name not in table} == {}
    assert {name: page for name, page in named.items() if "deprecation_date" in table[name]} == {}
