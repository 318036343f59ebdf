"""Feature extractors, and histograms of visual words."""
