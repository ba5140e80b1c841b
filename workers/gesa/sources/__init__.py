"""Reads the user's own topics, and maps their records to events. Its libraries are in the extra `sources`."""
