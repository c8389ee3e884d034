import ast
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from framework.io.mapping import mapped_npy


def test_no_two_threads_parse_a_header_at_once(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.arange(3))
    parse, events = ast.literal_eval, []

    def slowly(text):
        events.append("begin")
        time.sleep(0.01)
        events.append("end")
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(mapped_npy, [tmp_path / "x.npy"] * 4))
    assert events == ["begin", "end"] * 4 and np.array_equal(arrays, [[0, 1, 2]] * 4)
