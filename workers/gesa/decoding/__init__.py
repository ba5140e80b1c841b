"""Bytes to messages: envelopes, lenient forms and limits. What cannot be read becomes a reject."""
