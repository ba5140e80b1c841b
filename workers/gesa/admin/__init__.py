"""Running a store: status, doctor, the overview, lost input, erasure, and backups."""
