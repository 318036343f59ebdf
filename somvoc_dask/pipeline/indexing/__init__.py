"""Bringing the file table up to date with the sources of a run on images."""
