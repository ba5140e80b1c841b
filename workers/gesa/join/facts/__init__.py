"""Stores facts, and files each in its subject's timeline.

A fact is owned by the partition of its id. Its owner writes `facts`, then `subject_facts`, and then tells the query
workers. A later revision may name another subject or none, so the owner also files each revision, without its values,
under the subjects of the revisions next to it. A timeline then shows by itself when each of its entries held.
"""
