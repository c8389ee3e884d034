import shlex

from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from framework.core.shell import override

TEXT = st.text("ab1 '\"\\${}[](),:=*?;é-.#", max_size=8) | st.sampled_from(
    ["null", "True", "1e3", "007", "${x}", "inf"]
)


@given(st.recursive(TEXT.filter(lambda text: text != "???") | st.integers() | st.none(), lambda inner: st.lists(inner)))
def test_a_value_survives_the_shell_hydra_and_omegaconf(value):
    (typed,) = shlex.split(override("key", value))
    parsed = OverridesParser.create().parse_override(typed).value()
    assert OmegaConf.to_container(OmegaConf.create({"key": parsed}), resolve=True) == {"key": value}
