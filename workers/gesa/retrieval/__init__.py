"""Finds similar episodes: a domain's index, the scores, and an exact search."""
