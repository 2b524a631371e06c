#!/bin/bash
# For plain Harbor: grades the artifact with the scorer that the judge uses.
set -euo pipefail
mkdir -p /logs/verifier
rm -f /logs/verifier/reward.json /logs/verifier/reward.txt # whatever the agent left there
python3 -I -B - /app/solution.json /logs/verifier/reward.txt <<'END'
import pathlib
import sys

sys.path.insert(0, "/tests")
from score import grade

artifact, reward = map(pathlib.Path, sys.argv[1:])
result = grade(artifact) if artifact.is_file() else {"reward": 0, "reason": "no artifact"}
print(result.get("reason", "valid"))
reward.write_text(str(result["reward"]))
END
