"""Label files give the text that was saved, and YAML gives only lists, mappings and strings."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from framework.core.console import table
from framework.core.errors import DataError
from framework.io.text import MAX_NESTING, read_start, read_text, read_yaml
from tests.support import data

WORDS = st.text("ab 1.:-°€é猫", max_size=5) | st.sampled_from(["off", "null", "1e3", "007", "2020-01-01", "=", "~"])
TREES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3))


@given(WORDS, st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]), st.sampled_from(["", "\ufeff"]))
def test_unicode_is_read_with_or_without_a_mark(word, encoding, mark):
    text = f"a.png,{word}\n"
    assert read_text(data.write("a.txt", (mark + text).encode(encoding))) == text


@pytest.mark.parametrize("content", ["自動車".encode("cp932") + b"\x81\x41", "猫\n犬\n".encode("utf-16-le")])
def test_bytes_in_no_known_encoding_are_refused(content):
    with pytest.raises(DataError, match="Save it again as UTF-8"):
        read_text(data.write("a.txt", content))


def test_an_empty_file_is_empty_text():
    assert read_text(data.write("a.txt", b"")) == read_start(data.write("b.txt", b"\xef\xbb\xbf")) == ""


@given(TREES)
def test_yaml_reads_as_pyyamls_base_loader_does(tree):
    text = yaml.dump([tree], allow_unicode=True)
    assert read_yaml(data.write("a.yaml", text.encode())) == yaml.load(text, yaml.BaseLoader)


def test_yaml_merges_and_interprets_no_scalar():
    text = "base: &base {a: off, b: !!int 1}\nmine: {<<: *base, a: 010}\n---\n"
    assert read_yaml(data.write("a.yaml", text))["mine"] == {"a": "010", "b": "1"}


def test_yaml_may_nest_up_to_the_limit():
    assert read_yaml(data.write("a.yaml", "[" * MAX_NESTING + "]" * MAX_NESTING))


@pytest.mark.parametrize("text", ["&a [*a]", "[*missing]", "a: 1\n---\nb: 2", "{[a]: b}"])
def test_yaml_that_is_no_tree_is_refused(text):
    with pytest.raises(DataError, match="cannot be read as YAML"):
        read_yaml(data.write("a.yaml", text))


def test_a_table_shows_its_cells_as_they_are():
    assert table(("name", "n"), [("007", "1e3"), (" x", None)]) == "  name  n\n  007   1e3\n   x    None"
