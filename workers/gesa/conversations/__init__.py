"""Stitches turns into episodes, and finds them again for replay."""
