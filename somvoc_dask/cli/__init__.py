"""The `somvoc` command."""
