"""Works out a subject's features, as of any time, from its facts and its own episodes."""
