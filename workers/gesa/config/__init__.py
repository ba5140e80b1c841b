"""Settings that are kept in the installation, and those that its workers run on."""
