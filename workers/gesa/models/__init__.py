"""Models as values that are kept, pinned and copied to clients."""
