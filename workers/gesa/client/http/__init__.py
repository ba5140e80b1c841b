"""The transport and the administration of a `gesa serve`."""
