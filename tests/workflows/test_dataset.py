"""`api.dataset` is guarded."""

import pytest

from framework import api, guard
from framework.core.lazy import keras, tf
from tests.support import CLASSIFIER, DEMO, DETECTOR, building, data, stage
from tests.support.stages import relabel


def test_a_broken_label_raises_with_its_stage():
    config = building.plan(f"{DETECTOR} {DEMO} augment=none {relabel('inverted')}").config()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"in batch 1, augment.mine spoilt .* inverted"):
        list(api.dataset(config))


def test_under_the_guards_fit_a_bad_batch_is_an_incident_that_names_its_record():
    config = building.plan(f"{CLASSIFIER} {data.marked()} augment=none {stage('nan_if_marked')}").config()
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
    model.compile("sgd", "mse")
    with pytest.raises(api.InterlockError, match=f"augment.mine spoilt {data.MARKED}"):
        guard.fit(model, api.dataset(config).map(lambda batch: (batch["image"], batch["label"])), folder="fit")
