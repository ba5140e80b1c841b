"""Answers a batch of queries by plan, fetch and render, from a cache of loaded domains."""
