"""Import and export: files as people save them, to events and back."""
