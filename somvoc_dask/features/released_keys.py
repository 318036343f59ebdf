"""The keys of tables that are still valid from releases that predate `cache_key`."""

# Literals on both sides: an extractor whose version changes must stop matching.
_DINOV2_SMALL_HASH = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
_DINOV2_SMALL_CONFIG_HASH = "379e81ee843298f6d762b73b5793c3bb85b20da6a3276bd513ebb73febf09246"
_RELEASED_KEYS = {
    "dense/1": "Dense()",
    "sift/1": "Sift()",
    "orb/1": "Orb()",
    # Those releases also quantised the first MLP. Both approximate the same float32 vectors.
    f"dinov2/1/{_DINOV2_SMALL_HASH}/{_DINOV2_SMALL_CONFIG_HASH}/mixed-int8": (
        f"Dinov2(hash='{_DINOV2_SMALL_HASH}')"
    ),
}


def get_released_key(cache_key: str) -> str | None:
    """Return the text that those releases fingerprinted, or None if their tables are stale."""
    return _RELEASED_KEYS.get(cache_key)
