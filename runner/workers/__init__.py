"""Workers, which run the sweeps that were detached to a cluster.

- An episode goes to a worker that has all of its labels. A worker detects the labels `docker` and
  `bubblewrap` itself. A Docker task with a GPU needs the label `gpu`.
- A sweep takes all free slots, unless you set its concurrency. Any worker may take a stream's next
  step.
- Only the scripts and prompts that the agent's command or import path names travel with it. Install
  an agent of several files on each worker, and run it as `python -m package`. A data file that it
  names must be there with the same bytes. `${NAME}` comes from the worker's environment.
- An episode that a worker hands back spends no try. It is offered again after a wait that doubles
  from 2 s to 5 minutes.
- A worker that is cut off stops its agents after 30 s.
- To continue a paused sweep, run `resume SWEEP --detach`.

You may delete a stopped worker's folders, under `~/.local/share/scoreledger/labs/`. Only its
agents' output, in `logs/`, is stored nowhere else.
"""
