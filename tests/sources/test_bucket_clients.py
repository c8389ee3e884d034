"""What GCS's client does unlike S3's, with stand-ins that open no connection."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest

from framework.core.errors import DataError
from framework.io.mirror import Mirror, Object
from framework.sources.remote import _explained


def error_named(name, message="no access", **attributes):
    return type(name, (Exception,), attributes)(message)


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError("Forbidden: b/o\nno access"), "credentials"),
        (error_named("HttpError", code=401), "credentials"),
        (error_named("RefreshError"), "credentials"),
        (error_named("UnauthorizedSSOTokenError"), "credentials"),
        (ValueError("Bucket is requester pays. Set `requester_pays=True`"), "credentials"),
        (error_named("HttpError", code=503), "network"),
        (ConnectionResetError("b/Forbidden City.jpg"), "network"),
    ],
)
def test_a_refusal_is_told_from_a_network_fault(error, advice):
    with pytest.raises(DataError, match=advice), _explained("the bucket"):
        raise error


def test_a_gzip_encoded_object_is_copied_whole_and_once():
    content, fetched = b"image,label\n" * 100, []
    store = SimpleNamespace(
        cat_file=lambda path, start, end: content,  # the range is ignored
        get_file=lambda path, local, concurrency: fetched.append(Path(local).write_bytes(content)),
    )
    info = {"name": "b/labels.csv", "size": len(gzip.compress(content)), "generation": "1", "contentEncoding": "gzip"}
    for _ in range(2):
        mirror = Mirror("gs://b", "encoded", 1)
        mirror.update({info["name"]: Object.of(store, info)}, set())
    assert (mirror.files / "b/labels.csv").read_bytes() == content and len(fetched) == 1
