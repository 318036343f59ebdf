"""Nearest-neighbour search among unit vectors."""
