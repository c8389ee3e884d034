"""State that no checkpoint would hold, in a user's model or optimizer."""

import numpy as np
import pytest

from framework.core.errors import ConfigError
from tests.support import building, tiny

NOISY = "+optimizer.keras={_target_:tests.support.keras_code.NoisySgd,seeded:%s}"


@pytest.mark.parametrize(
    "how, words",
    [("loose_generator", "which no layer holds"), ("on_the_host", "a Python function"), ("counter", "add_weight")],
)
def test_a_model_with_state_that_keras_does_not_track_is_refused(how, words):
    with pytest.raises(ConfigError, match=words):
        building.train_step(f"{tiny('drawing')} +model.arguments.how={how}")


def test_a_python_function_without_state_is_taken():
    assert building.train_step(f"{tiny('drawing')} +model.arguments.how=constant_on_the_host").arrays()


def test_weights_of_another_dtype_are_refused():
    with pytest.raises(ConfigError, match="net/last/kernel is float64"):
        building.train_step(tiny("in_float64"))


def test_an_optimizer_may_draw_only_from_its_own_generator_which_the_checkpoint_holds():
    with pytest.raises(ConfigError, match=r"optimizer\.keras draws from a stateful generator"):
        building.train_step(f"{tiny('linear')} {NOISY % False}")
    train_step, batch = building.step_and_batches(f"{tiny('linear')} {NOISY % True}")
    start, ends = train_step.arrays(), []
    for _ in range(2):
        train_step.restore(start)
        train_step.step(batch, 0.1)
        ends.append(train_step.arrays())
    np.testing.assert_equal(*ends)
    seeds = next(name for name in start if "int" in name and start[name].size > 1)
    assert not np.array_equal(start[seeds], ends[0][seeds])
