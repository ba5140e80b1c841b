"""The whole of gesa on a folder: one process holds it, and serves any others over a socket in it."""
