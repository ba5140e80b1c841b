"""What is on the wire: events, turns, queries, replies and rejects. The source of `schemas/`."""
