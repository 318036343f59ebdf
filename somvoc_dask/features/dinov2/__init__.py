"""The DINOv2 feature extractor."""
