"""Connections to ClickHouse, the record, and Redis, its cache; and the migrations."""
