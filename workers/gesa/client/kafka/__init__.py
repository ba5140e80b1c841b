"""The transport and the administration of an installation on Kafka."""
