import getpass
from pathlib import Path

import pytest

from benchmarks import run as benchmark
from benchmarks.keys import Key
from benchmarks.side import Measurement
from framework.core import secrets
from framework.engine.devices.devices import Devices
from framework.workflows import doctor, speed
from framework.workflows.promises import Promises
from tests.support import read

SMALL = "model.backbone=mobilenet_fused model.width=0.25 input.size=[32,32] augment=mirrors"


@pytest.fixture
def benchmark_that_breaks(monkeypatch):
    """It prints one row as the real one does, and then fails."""
    rounds = {side: [Measurement(count, 1, 1, 0, 0)] * 3 for side, count in (("ours", 30), ("theirs", 20))}
    row = benchmark.compare(Key("train_step", "A step", "Keras", "ours", ("theirs",)), rounds)[1]
    Path("run.py").write_text(f"print({benchmark.HEADER!r})\nprint({row!r})\nexit('no room in ' + __file__)")
    monkeypatch.setattr(doctor, "benchmark_ratios", lambda _, on_gpu: speed.benchmark_ratios(Path.cwd(), on_gpu))


@pytest.mark.slow
def test_every_promise_holds_on_the_gpus_path(cli, monkeypatch, benchmark_that_breaks):
    timed, measure = [], speed._in_a_fresh_process

    def once(plan):  # each further process would only cost an import
        timed.append(timed[0] if timed else measure(plan))
        return timed[0]

    monkeypatch.setattr(speed, "_in_a_fresh_process", once)
    monkeypatch.setattr(Devices, "on_gpu", True)
    text = cli(f"doctor --full {SMALL}").out
    assert "tensorflow" in text and "right, in" in text and len(timed) == 6
    assert list(read("interlock-doctor.json")["promises"].values()).count("holds") == 7


def test_failures_stop_no_other_check_and_the_file_holds_nothing_private(cli, monkeypatch, benchmark_that_breaks):
    def crash():
        raise OSError(f"{getpass.getuser()} cannot open {Path.cwd()}/a.png or s3://acme/b with hunter22 in My Patients")

    checks = {"it runs": crash, "it is false": lambda: False, "it is true": lambda: True}
    monkeypatch.setattr(Promises, "checks", lambda *_: checks)
    monkeypatch.setattr(speed, "_in_a_fresh_process", lambda plan: speed.Speed(100, 100))
    monkeypatch.setattr(secrets, "_known", {"hunter22": "TOKEN"})
    message = cli("doctor --full +recipe=classifier data=image_folder 'data.root=My Patients' --out found.json", 5).err
    assert "it runs" in message and "it is false" in message and "found.json" in message
    found, text = read("found.json"), Path("found.json").read_text()
    assert found["promises"]["it is true"] == "holds" and "OSError" in found["promises"]["it runs"]
    assert found["ratios"]["train_step"].startswith("1.50 (") and "no room" in found["ratios"]["benchmark"]
    assert "fastest overrides" in found["own job"] and "tensorflow" in found["machine"]
    assert not [word for word in (getpass.getuser(), Path.cwd().name, "acme", "hunter22", "Patients") if word in text]

    Path("mine.json").write_text("{}")
    assert "mine.json" in cli("doctor --full --out mine.json", 2).err and read("mine.json") == {}


@pytest.mark.parametrize("flags, said", [("avx2 avx512f", "none"), ("avx512_bf16 amx_bf16", "amx_bf16, avx512_bf16: ")])
def test_bfloat16_units_are_named_and_timed(monkeypatch, flags, said):
    Path("cpuinfo").write_text(f"flags\t: fpu {flags}\n")
    monkeypatch.setattr(doctor.provenance, "CPU_INFO", Path("cpuinfo"))
    found = doctor._bfloat16_units()
    assert found.startswith(said) and ("times as fast" in found) is (said != "none")
