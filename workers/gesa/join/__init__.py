"""Turns actions and outcomes into episodes, and keeps their deadlines."""
