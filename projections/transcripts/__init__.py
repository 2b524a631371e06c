"""One form of transcript for every agent, from its model calls or from its own records."""
