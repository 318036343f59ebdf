"""Array functions that several packages share."""
