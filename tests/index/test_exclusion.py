from pathlib import Path

import pytest

from framework.core.errors import DataError
from framework.index.splits.exclusion import excluded_records
from framework.io.tables import to_csv
from framework.sources import Source
from tests.support import CLASSIFIER, building, data, read

_TABLE = "record,split,score\r\na/1.png,train,0.9\r\nb/2.png,train,0.8\r\n"


def left_out(overrides):
    index = building.index(f"{CLASSIFIER} {overrides}")
    return [name for name, kept in zip(index.names, index.kept, strict=True) if not kept]


@pytest.mark.parametrize(
    "content",
    [
        "a/1.png\nb/2.png\na/1.png",
        "# looked at twice\n\n  a\\1.PNG \r\n/mnt/other/data/b/2.png\r\n",
        _TABLE,
        _TABLE.partition("\n")[2],
        _TABLE.replace(",", ";").encode("utf-8-sig"),
        _TABLE.replace(",", "\t").encode("utf-16"),
        "note,Record\nblurred,a/1.png\n,b/2.png\n,\n",
    ],
)
def test_a_list_or_table_as_people_save_it_leaves_its_records_out(content, capsys):
    data.write("out.txt", content)
    assert left_out(f"{data.folders()} data.exclude=out.txt") == ["a/1.png", "b/2.png"]
    assert "excluded 2 of 12 records" in capsys.readouterr().err


def test_names_with_commas_or_like_formulas_come_back_from_our_own_csv():
    overrides, names = data.folders(), ["=c/1.png", "a/x, y.png"]
    for name in names:
        data.picture(f"data/{name}")
    data.write("out.csv", to_csv([("record", "score"), *((name, 1) for name in names)]))
    data.write("out.txt", "\n".join(names))
    assert left_out(f"{overrides} data.exclude=out.csv") == left_out(f"{overrides} data.exclude=out.txt") == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a/1.png\na/22.png", r"line 2: no record is named 'a/22.png'.\s+Did you mean a/2.png"),
        ("1.png", "could be a/1.png, b/1.png"),
        ("\n".join(f"{name}/{n}.png" for name in "ab" for n in range(6)), "names all 12 records"),
        (None, "is no file"),
    ],
)
def test_a_list_that_cannot_be_followed_is_refused(content, message):
    if content:
        data.write("out.txt", content)
    with pytest.raises(DataError, match=message):
        left_out(f"{data.folders()} data.exclude=out.txt")


def test_a_list_named_like_an_unknown_users_home_is_read():
    data.write("~nobody-at-all.txt", "a/1.png")
    assert excluded_records(Source(exclude="~nobody-at-all.txt"), ["a/0.png", "a/1.png"]).tolist() == [1]


def test_an_excluded_record_raises_no_finding_and_moves_no_other():
    overrides = f"{CLASSIFIER} {data.folders()} data.val_fraction=0.3"
    data.write("data/a/0.png", b"no picture")
    data.write("data/a/copy.png", Path("data/a/1.png").read_bytes())
    data.write("out.txt", "a/0.png\na/1.png")
    whole, trimmed = building.resolved(overrides), building.resolved(f"{overrides} data.exclude=out.txt")
    assert {finding.code for finding in whole.findings.all} == {"image_corrupt", "record_duplicate"}
    assert not trimmed.findings.all and (whole.index.splits == trimmed.index.splits).all()
    document = trimmed.findings.document()
    assert document["excluded"] == ["a/0.png", "a/1.png"]
    assert sum(counts["records"] for counts in document["splits"].values()) == 11


@pytest.mark.slow
def test_a_run_never_sees_them_and_needs_the_file_no_more(cli):
    listing = data.write("out.txt", "a/1.png\nb/2.png")
    cli(f"train {CLASSIFIER} {data.folders()} data.val_fraction=0 data.exclude=out.txt hydra.run.dir=run")
    names, lines = [entry["name"] for entry in read("run/records.jsonl")], read("run/steps.jsonl")
    assert set(names) - {names[record] for line in lines for record in line["records"]} == {"a/1.png", "b/2.png"}
    assert [sum(line["example_losses"]) / 4 for line in lines] == pytest.approx([line["loss"] for line in lines], 0.01)
    listing.unlink()
    assert cli("reproduce run --json").json["identical"]
