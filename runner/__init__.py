"""The runner: it plans episodes, runs their agents and relays to the judge. It holds no key."""
