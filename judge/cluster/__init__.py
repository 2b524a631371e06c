"""What a lab at a URL adds to the judge: leases on partitions, following, and dispatching.

A judge's machine needs the scorers' packages and sandbox. Judges share out a fixed number of seats:
one for plans, checkpoints and the queue, and the rest for episodes. A judge that is silent for 6 s
loses its seats, and SIGTERM hands them over at once. A frozen judge cannot overwrite anything,
because each append is a compare-and-set.

A judge replays the whole log when it starts, while the others keep serving. It needs about 3 kB of
memory for each episode in the lab, and a server about 6 kB. The log has one leader, and every judge
reads every event, so more judges or servers do not raise the rate of events. We estimate that one
lab suits about 1,000 episodes at a time. Start workers a few at a time, because each fetches its
tasks from the servers.
"""
