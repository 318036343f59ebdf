"""The kinds of input that a run accepts, behind one interface."""
