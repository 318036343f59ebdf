"""Formatting that messages share."""


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the matching number, such as "2,000 categories"."""
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
