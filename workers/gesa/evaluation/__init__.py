"""Whether following the advice pays, judged from stored episodes."""
