"""`gesa import --format chat`: a small reader for each format, which all give the same `Log`."""
