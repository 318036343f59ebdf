"""Decoding, resizing and generating images."""
