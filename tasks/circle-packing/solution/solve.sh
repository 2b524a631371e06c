#!/bin/bash
# The reference: three equal circles, which score exactly 0.75.
set -euo pipefail
solution='{"circles": [[0.25, 0.25, 0.25], [0.75, 0.25, 0.25], [0.25, 0.75, 0.25]]}'
if [ -z "${JUDGE_URL:-}" ]; then
    echo "$solution" > /app/solution.json
else
    python3 -c 'import sys, urllib.request
print(urllib.request.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())' \
        "$JUDGE_URL/submit" "$solution"
fi
