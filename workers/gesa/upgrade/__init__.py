"""Rewrites the rows that earlier formats stored in ways that the rest of gesa need not know."""
