"""Addresses in object storage."""

import re

EXTRAS = {"s3": "s3", "gs": "gcs"}  # by scheme


def scheme_of(text: object) -> str | None:
    match = re.match(r"([A-Za-z][\w+.-]+)://", text) if isinstance(text, str) else None
    return match[1].lower() if match else None


def is_remote(text: object) -> bool:
    return scheme_of(text) in EXTRAS


def holds_credentials(url: str) -> bool:
    """As `KEY:SECRET@bucket` or a signed query does."""
    return bool(re.search(r"://([^/]*@|[^/]*:.*@)|\?[\w-]+=[^*]*$", url))
