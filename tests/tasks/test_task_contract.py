import pytest

from framework.testing import assert_task_contract
from tests.support import CLASSIFIER, DEMO, UNET, building, data, shared_run
from tests.tasks.test_own_models import GRID


@pytest.mark.parametrize(
    ("overrides", "reaches"),
    [
        pytest.param(shared_run("classification"), 1, id="classification"),
        pytest.param(shared_run("multilabel"), 1, id="multilabel"),
        pytest.param(shared_run("regressor"), 20, id="regressor"),
        pytest.param(shared_run("segmentation"), 1, id="segmentation", marks=pytest.mark.slow),
        pytest.param(shared_run("detection"), 0.9, id="detection", marks=pytest.mark.slow),
        pytest.param(GRID, 0.9, id="own detector", marks=pytest.mark.slow),
    ],
)
def test_our_tasks_keep_the_contract(overrides, reaches):
    assert_task_contract(building.plan(overrides).config(), reaches)


@pytest.mark.slow
def test_picture_targets_keep_the_contract():
    x = data.floats(10, 12, 12, 1)
    assert_task_contract(building.plan(f"{UNET} {data.hdf5('a.h5', {'x': x, 'y': x**2})}").config(), 40)


@pytest.mark.parametrize(
    ("task", "breach"),
    [("MeanLoss", "not one per example"), ("LeakyLoss", "depends on other examples"), ("UpsideDown", "accuracy 0,")],
)
def test_the_contract_catches_each_breach(task, breach):
    with pytest.raises(AssertionError, match=breach):
        assert_task_contract(building.plan(f"{CLASSIFIER} {DEMO} task._target_=tests.support.models.{task}").config())
