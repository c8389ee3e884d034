"""Roots in object storage, against moto's S3 server on 127.0.0.1. No other address is opened."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from framework.core.errors import ConfigError, DataError
from framework.index.dataset import DatasetIndex
from framework.io import mirror
from framework.runs import provenance
from framework.sources import Coco, ImageFolder, Numpy, Source
from framework.sources.remote import local_copy
from tests.support import CLASSIFIER, assert_same_run, building, data
from tests.support.layouts import coco, each, lay_out
from tests.support.od import PIPELINE

pytestmark = pytest.mark.slow
SECRET = "dummy-secret-key"
PHOTOS = each("a/{}.png", numbers=range(3)) | each("b/{}.png", numbers=range(3))


@pytest.fixture(scope="module")
def client():
    import boto3  # here, since the plain run would pay for these
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.upper().startswith(("AWS_", "FSSPEC_")) or "PROXY" in name.upper()
        ]:
            patch.delenv(name)
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy-key-id", "SECRET_ACCESS_KEY": SECRET}
        variables |= {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
        for name, value in (variables | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("BOTO_CONFIG", os.devnull)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})  # in place of the user's own
        made = boto3.client("s3", endpoint_url=endpoint)
        made.create_bucket(Bucket="sets")
        yield made
    server.stop()


@pytest.fixture
def upload(client, tmp_path, monkeypatch):
    """Lays out files, copies their folder to a prefix of the test's own, and gives its address."""
    monkeypatch.setenv("INTERLOCK_CACHE", str(tmp_path / "cache"))

    def put(files, name="data"):
        for path in filter(Path.is_file, lay_out(files, name).rglob("*")):
            client.put_object(Bucket="sets", Key=str(path.relative_to(tmp_path.parent)), Body=path.read_bytes())
        return f"s3://sets/{tmp_path.name}/{name}"

    return put


@pytest.fixture
def requests(monkeypatch):
    """The file and offset of each request for content. One that is in `requests.failing` fails that many times."""

    from s3fs import S3FileSystem

    class Requests(list):
        failing: dict

    made, real = Requests(), S3FileSystem._cat_file
    made.failing = {}

    async def cat_file(self, path, *arguments, start=None, **options):
        made.append(request := (path.rpartition("/")[2], start or 0))
        if made.failing.get(request):
            made.failing[request] -= 1
            raise ConnectionResetError("the connection was reset")
        return await real(self, path, *arguments, start=start, **options)

    monkeypatch.setattr(S3FileSystem, "_cat_file", cat_file)
    return made


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def copied(url, **options):
    return local_copy(Source(root=url), **options).root


def test_a_bucket_gives_the_local_index_and_the_saved_config_keeps_its_address(upload):
    url = upload(PHOTOS | {"a/caf\u00e9 [1]+%20.png": np.zeros((4, 4), np.uint8)})
    remote, local = DatasetIndex(ImageFolder(root=url)), DatasetIndex(ImageFolder(root="data"))
    assert remote.fingerprint == local.fingerprint and remote.settled_source().root == url
    assert not remote.read.is_unpacked  # so TensorFlow reads it, as fast as any folder


def test_only_what_changed_or_was_damaged_is_fetched_again_and_what_is_gone_goes(upload, client, requests):
    url = upload(PHOTOS | {"gone/x.png": b"x", "note.txt": "old"})
    root = Path(copied(url))
    requests.clear()
    assert copied(url + "/") == str(root) and not requests
    Path("data/gone/x.png").unlink()
    client.delete_object(Bucket="sets", Key=f"{url.removeprefix('s3://sets/')}/gone/x.png")
    upload({"note.txt": "new"})
    (root / "a/1.png").write_bytes(b"damaged")
    assert contents(copied(url)) == contents("data") and not (root / "gone").exists()
    assert sorted(requests) == [("1.png", 0), ("note.txt", 0)]


def test_a_passing_error_is_retried_and_a_broken_copy_goes_on_within_the_file(upload, requests, monkeypatch):
    monkeypatch.setattr(mirror, "_CHUNK", 1000)
    url = upload({"large.bin": np.random.RandomState(0).bytes(3500)})
    requests.failing = {("large.bin", 1000): 1, ("large.bin", 2000): 2}
    with pytest.raises(DataError, match=r"(?s)connection was reset.*goes on where it stopped"):
        copied(url)
    requests.clear()
    assert contents(copied(url)) == contents("data") and [offset for _, offset in requests] == [2000, 3000]


def test_an_object_that_changes_between_its_chunks_is_not_kept(upload, monkeypatch):
    monkeypatch.setattr(mirror, "_CHUNK", 1000)
    url, real = upload({"large.bin": b"a" * 2000}), mirror._chunk
    with monkeypatch.context() as patch, pytest.raises(DataError, match="changed while"):
        patch.setattr(mirror, "_chunk", lambda *arguments: [real(*arguments), upload({"large.bin": b"b" * 2000})][0])
        copied(url)
    assert contents(copied(url)) == {"large.bin": b"b" * 2000}


def test_workers_share_one_copy(upload, requests):
    with ThreadPoolExecutor(3) as pool:
        (root,) = set(pool.map(copied, [upload(PHOTOS)] * 3))
    assert contents(root) == contents("data") and len(requests) == len(PHOTOS)


def test_the_budget_evicts_an_unused_copy_but_none_that_a_process_reads(upload, requests):
    first, second = upload({"x": b"1" * 600}, "first"), upload({"x": b"2" * 600}, "second")
    with pytest.raises(DataError, match=r"(?s)over cache.remote_gb=5e-07.*mount"):
        copied(first, budget_gb=500e-9)
    assert not requests
    root = Path(copied(first, budget_gb=1000e-9))
    with pytest.raises(DataError, match="other runs are reading"):
        copied(second, budget_gb=1000e-9)
    next(
        lease for folder, lease in mirror._leases.items() if folder in root.parents
    ).release()  # as when its process ends
    assert contents(copied(second, budget_gb=1000e-9)) == contents("second") and not root.exists()


def test_a_label_file_brings_its_images_and_a_container_only_itself(upload, requests):
    url = upload(each("images/{}.png") | {"annotations/train.json": coco()})
    assert DatasetIndex(Coco(root=f"{url}/annotations/train.json")).readable.all()
    Path("arrays").mkdir()
    for name in ("part-1", "part-2", "other"):
        np.savez(f"arrays/{name}.npz", x=np.zeros((4, 4, 4, 3), np.uint8), y=np.arange(4) % 2)
    requests.clear()
    assert len(DatasetIndex(Numpy(root=upload({}, "arrays") + "/part-*"))) == 8
    assert sorted(requests) == [("part-1.npz", 0), ("part-2.npz", 0)]


def test_an_imported_config_reads_its_records_and_no_checkpoint(upload, requests, cli):
    data.shard("data/records/train.record", [data.od_record() for _ in range(3)])
    data.shard("data/held/test.record", [data.od_record()])
    url = upload({"map.pbtxt": "item { id: 1 name: 'cat' }", "records/model.ckpt": b"weights"})
    text = PIPELINE.replace("data/train", f"{url}/records/train").replace("data/test", f"{url}/held/test")
    cli(f"import {data.write('a.config', text.replace('data/map', f'{url}/map'))} --out my/recipe/x.yaml")
    index = building.ResolvedPlan.of(building.Plan.of(building.Composer("my").compose(["+recipe=x"]))).index
    assert [len(index.indices(split)) for split in ("train", "val")] == [3, 1]
    assert sorted(name for name, _ in requests) == ["map.pbtxt", "test.record", "train.record"]


@pytest.mark.parametrize(
    ("url", "error", "message"),
    [
        ("s3://sets/nothing", DataError, "sets/nothing does not exist"),
        ("s3://no-such-bucket/x", DataError, "Check the bucket"),
        ("s3://${YOUR_BUCKET}/x", DataError, "names no bucket"),
        (f"s3://id:{SECRET}@sets/x", ValueError, "holds a credential"),
        (f"s3://sets/x?X-Amz-Signature={SECRET}", ValueError, "holds a credential"),
    ],
)
def test_a_wrong_address_is_explained(upload, url, error, message):
    with pytest.raises(error, match=message) as raised:
        copied(url)
    assert SECRET not in str(raised.value)


def test_a_key_that_would_leave_the_cache_is_refused(client, upload):
    client.put_object(Bucket="sets", Key="odd/../../x.png", Body=b"x")
    with pytest.raises(DataError, match="cannot be a file of that name"):
        copied("s3://sets/odd")


def test_missing_credentials_or_a_missing_extra_are_named(upload, monkeypatch):
    url = upload(PHOTOS)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(DataError, match="Give this process credentials"):
        copied(url)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ConfigError, match="`s3` extra"):
        copied(url)


def test_the_saved_command_hides_secrets(monkeypatch):
    typed = [f"+hydra.job.env_set.AWS_SECRET_ACCESS_KEY={SECRET}", f"hydra.job.env_set={{MY_TOKEN:{SECRET},A:b}}"]
    monkeypatch.setattr(sys, "argv", ["train", *typed])
    assert SECRET not in provenance.command() and "A:b" in provenance.command()


def test_training_from_a_bucket_equals_training_from_a_folder_and_saves_no_credential(upload, cli):
    url = upload(each("a/{}.png") | each("b/{}.png"))
    assert cli(f"inspect {url} --json").json["overrides"][-1] == f"data.root={url}"
    for name, root in {"remote": url, "local": "data"}.items():
        cli(f"train {CLASSIFIER} data=auto data.root={root} hydra.run.dir={name}")
    assert_same_run("remote", "local")
    saved = b"".join(contents("remote").values())
    assert url.encode() in saved and SECRET.encode() not in saved and b"dummy-key-id" not in saved
