import shutil
from pathlib import Path

import pytest

from framework.core.errors import ConfigError
from framework.core.parallel import thread_map
from framework.io.cache import cached_folder, digest
from framework.io.outputs import claim
from framework.io.paths import walk
from framework.io.storage import drafting, shared_writer, write_text
from tests.support import CLASSIFIER, data


def listed(root="data"):
    return [path.as_posix() for path in walk(Path(root), empty_folders=True)]


def test_only_our_own_unedited_files_are_replaced():
    ours, theirs = Path("out/ours.txt"), data.write("out/theirs.txt", "kept")
    write_text(ours, "one")
    write_text(ours, "two")
    shutil.copytree("out", "copy")
    write_text(Path("copy/ours.txt"), "three")
    ours.write_text("owt")
    Path("out/link.txt").symlink_to("../copy/ours.txt")
    for path in (ours, theirs, theirs / "under.txt", Path("out/link.txt"), Path("out")):
        with pytest.raises(ConfigError, match="would be lost"):
            claim([Path("out/new.txt"), path])
        with pytest.raises(ConfigError, match="would be lost"):
            write_text(path, "lost")
    assert [path.read_text() for path in (ours, theirs, Path("copy/ours.txt"))] == ["owt", "kept", "three"]


def test_a_folder_that_was_deleted_and_made_anew_is_judged_anew():
    write_text(Path("out/a.txt"), "one")
    claim([Path("out/a.txt")])
    shutil.rmtree("out")
    write_text(Path("out/b.txt"), "two")
    with pytest.raises(ConfigError):
        claim([data.write("out/a.txt", "one")])


def test_a_folder_is_replaced_whole_unless_the_user_added_to_it():
    for name in ("one", "two"):
        with drafting(Path("model")) as draft:
            data.write(draft / name, name)
    assert listed("model") == ["model/two"]
    data.write("model/notes.txt", "mine")
    with pytest.raises(ConfigError), drafting(Path("model")):
        pytest.fail("it was let in")


def test_outputs_are_no_part_of_the_data_unless_they_are_asked_for():
    data.write("data/a/1.png", "x")
    Path("data/empty").mkdir()
    before = listed()
    for name in ("scores.json", "a/2.png", "found/masks/1.png", "found/all.json", "outputs/today/x/preview.png"):
        write_text(Path("data", name), "ours")
    assert listed() == before
    assert listed("data/found") == ["data/found/all.json", "data/found/masks/1.png"]
    data.write("data/found/mine.png", "x")
    data.write("data/a/2.png", "now the user's")
    assert sorted(set(listed()) - set(before)) == ["data/a/2.png", "data/found/mine.png"]


@pytest.mark.parametrize("name", ["validation.csv", "metrics.json", "config.yaml", "checkpoints/x"])
def test_a_run_refuses_a_folder_in_which_it_would_replace_a_file(cli, name):
    data.write(Path("work", name), "mine")
    before = sorted(Path("work").rglob("*"))
    assert "hydra.run.dir" in cli(f"train {CLASSIFIER} hydra.run.dir=work", 2).err
    assert sorted(Path("work").rglob("*")) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate run", "report.html"),
        ("replay run --step 1", "batch.png"),
        ("audit run", "audit.html"),
        ("compare run", "compare.csv"),
        ("reproduce run", "steps.jsonl"),
        (f"preview {CLASSIFIER}", "preview.png"),
        (f"check {CLASSIFIER}", "check.html"),
    ],
)
def test_every_command_refuses_a_clash_before_it_writes(cli, copy_of, command, name):
    copy_of("classification")
    mine = data.write(f"out/{name}", "mine")
    assert name in cli(f"{command} --out out", 2).err
    assert [*Path("out").iterdir()] == [mine] and mine.read_text() == "mine"


def test_a_run_is_hidden_from_the_data_around_it_and_its_files_are_its_own(copy_of):
    data.write("data/a/1.png", "x")
    run = copy_of("classification", "data/run")
    data.write(run / "a_callback.csv", "x")
    assert listed() == ["data/a/1.png"]
    with pytest.raises(ConfigError, match="part of a run"):
        claim([run / "checkpoints" / "best.npz"])


def test_clearing_a_cache_among_the_users_folders_leaves_those(cli, monkeypatch):
    monkeypatch.setenv("INTERLOCK_CACHE", "data")
    mine = data.write("data/frames/clip/1.png", "mine")
    entry = cached_folder("frames", digest("any"), lambda folder: (folder / "0").touch())
    assert listed() == [mine.as_posix()]
    cli("cache --clear")
    assert mine.exists() and not entry.exists()


def test_runs_beside_the_users_files_are_still_compared(cli, copy_of):
    copy_of("classification", "runs/one")
    data.write("runs/notes.txt", "mine")
    assert cli("compare runs --json").json["groups"][0]["run_interval"]


def test_a_shared_writer_puts_each_part_in_its_place_and_reports_a_failed_flush(monkeypatch):
    with shared_writer(Path("parts")) as write:
        list(thread_map(lambda place: write(2 * place, memoryview(b"%02d" % place)), reversed(range(50)), 1))
    assert Path("parts").read_text() == "".join(f"{place:02}" for place in range(50))

    def fail(descriptor):
        raise OSError("the disk is gone")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="is gone"), shared_writer(Path("parts")) as write:
        write(0, memoryview(b"00"))
