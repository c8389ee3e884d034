import dataclasses
import functools
import gc
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from framework.cli.main import main
from framework.core.lazy import tf
from framework.io import retrying
from framework.reports import charts
from framework.workflows import check

pytest.register_assert_rewrite("tests.support")
from tests.support import shared_run  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
gc.freeze()  # or every collection would walk all of TensorFlow
gc.set_threshold(20_000)
REPOSITORY = Path(__file__).parents[1]


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"bare {word} in JSON"))

    def findings(self, code):
        return [finding for finding in self.json["findings"] if finding["code"] == code]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["INTERLOCK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = str(REPOSITORY)  # for tests.support in other processes


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # it only matters when the power fails
    monkeypatch.setattr(retrying, "RETRIES", 1)
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr(charts, "_chart", lambda *_: "")
    monkeypatch.setattr(check, "estimate_duration", lambda *_: None)  # it builds the model, and has tests of its own
    if request.node.get_closest_marker("gpu") and not tf.config.list_physical_devices("GPU"):
        pytest.skip("there is no GPU")


@pytest.fixture
def cli(capsys):
    """Runs `interlock ...` in this process, and holds it to an exit status."""

    def run(command, status=0):
        capsys.readouterr()
        result = Result(main(shlex.split(command)), *capsys.readouterr())
        assert status is None or result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(task)` is the folder of a finished run of `support.shared_run(task)`. Only read it."""
    base = tmp_path_factory.getbasetemp()
    home = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base  # parallel workers share the runs too
    home = Path(os.environ.get("TRAINED_RUNS", home))  # and in CI, so do the two suites

    @functools.cache
    def folder(task):
        run = home / f"trained-{task}"
        with FileLock(home / f"{task}.lock"):
            if not run.exists():
                assert main(["train", *shlex.split(shared_run(task)), f"hydra.run.dir={run}"]) == 0
        return run

    return folder


@pytest.fixture
def copy_of(trained):
    """`copy_of(task)` copies the shared run to `run` in the test's own folder."""
    return lambda task, name="run": Path(shutil.copytree(trained(task), name))


@pytest.fixture(scope="session")
def shared():
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder
