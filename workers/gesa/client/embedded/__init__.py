"""The transport and the administration of an embedded store."""
