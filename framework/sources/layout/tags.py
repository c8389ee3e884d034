"""Telling cells that list tags from cells that name one class."""

import re


def look_like_tags(cells: list[str]) -> bool:
    """Several of the values are made of others, or of fewer words than there are values."""
    distinct = set(filter(None, cells))
    if distinct and all(cell.startswith("[") and cell.endswith("]") for cell in distinct):
        return True
    parts = [tuple(re.split(r"\s*[|;,]\s*", cell)) for cell in distinct]
    if any(len(tags) > 1 for tags in parts):
        uses = [tag for tags in parts for tag in set(tags)]
        return len(set(uses)) <= 0.75 * len(uses)  # `Smith, John` shares few of its parts with other names
    words = [cell.split() for cell in distinct]
    vocabulary = {word for phrase in words for word in phrase}
    return len(vocabulary) < len(distinct) and len(set(map(len, words))) > 1
