"""Turns the files of a Harbor trial into the entries of its trace.

Whether scoreledger ran a trial or imported it, the trace keeps:

- All of `agent/agent-runtime.jsonl`, `agent/trajectory.json` and its continuations.
- The end of each `agent/*.txt`, `agent/*.log`, and command's `stdout.txt` and `stderr.txt`.
- The start and end of `verifier/test-stdout.txt` and `test-stderr.txt`.
- The summary of `verifier/ctrf.json`.

Snapshots of a trial that scoreledger ran hold its whole folder. After a failure, a copy is in the
lab's `logs/EPISODE/trial`.
"""
