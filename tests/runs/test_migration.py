"""A config saved by an earlier release opens in today's shape."""

from pathlib import Path

import pytest

from framework.config.composer import Composer
from framework.plan.plan import Plan
from framework.runs import migration, saved_config
from framework.runs.run import Run
from framework.runs.sweep import Job, Sweep

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_an_old_config_states_every_setting_once_opened():
    config = Run.open(FIXTURE).config
    assert saved_config.differences(config, Plan.of(config).config()) == {}


def test_an_absent_setting_gets_its_default_and_no_check_is_added():
    config = Run.open(FIXTURE).config
    del config["train"]["balance"], config["data"]["label_offset"], config["validate"]["class_imbalance"]["ratio"]
    del config["validate"]["split_leak"]
    migrated = migration.migrate(config)
    assert (migrated["train"]["balance"], migrated["data"]["label_offset"]) == (0, 0)
    assert migrated["validate"]["class_imbalance"]["ratio"] == 10
    assert "split_leak" not in migrated["validate"]


@pytest.mark.parametrize("owner", ["data", "framework.sources.Demo"])
def test_an_old_value_fills_a_gap_but_never_replaces_a_stated_one(monkeypatch, owner):
    monkeypatch.setitem(migration.OLD_VALUES, f"{owner}.label_offset", 7)
    data = {"_target_": "framework.sources.Demo"}
    assert migration.migrate({"data": data})["data"]["label_offset"] == 7
    assert migration.migrate({"data": data | {"label_offset": 1}})["data"]["label_offset"] == 1


def test_the_sets_of_a_mixture_are_migrated_too_or_a_resume_would_fork():
    config = Run.open(FIXTURE).config
    sets = {"a": {"_target_": "framework.sources.Voc", "root": "a"}}
    config = migration.migrate(config | {"data": {"_target_": "framework.sources.Mixture", "sources": sets}})
    assert saved_config.differences(config, Plan.of(config).config()) == {}


def test_a_users_class_is_not_imported_and_gets_the_settings_of_its_base():
    assert migration.migrate({"data": {"_target_": "no_such_module.Mine"}})["data"]["label_offset"] == 0


def test_training_from_a_runs_folder_uses_the_old_values():
    assert Composer(config_path=str(FIXTURE)).compose([]) == Run.open(FIXTURE).config


@pytest.mark.parametrize(("checks", "copies"), [({"split_leak": {}}, "near"), ({}, "exact")])
@pytest.mark.parametrize("data", [{}, {"group_copies": "none"}])
def test_the_first_rule_for_copies_becomes_todays(data, checks, copies):
    assert migration.migrate({"data": data, "validate": checks})["data"]["group_copies"] == copies


@pytest.mark.parametrize(("stored", "metric"), [({}, "map50"), ({"metric": None}, "map50"), ({"metric": "map"}, "map")])
def test_a_stored_detector_keeps_the_score_that_chose_its_checkpoint(stored, metric):
    assert migration.migrate({"task": {"nms_iou": 0.5}, "eval": stored})["eval"]["metric"] == metric


def test_a_stored_detector_has_its_matching_and_suppression_in_the_model():
    config = Run.open(FIXTURE.parent / "00266f9" / "detector").config
    assert config["model"]["criterion"]["box_weight"] == 1 and config["model"]["postprocessor"]["box_voting"]
    assert saved_config.differences(config, Plan.of(config).config()) == {}


def test_a_stored_detector_of_the_users_keeps_its_suppression_and_gets_no_anchor_settings():
    config = migration.migrate({"task": {"nms_iou": 0.3, "top_k": 7}, "model": {"_target_": "mine.Detector"}})
    assert config["model"]["postprocessor"] == {"nms_iou": 0.3}
    assert "matcher" not in config["model"] and "top_k" not in config["task"]


def test_a_stored_search_over_a_moved_setting_goes_on_under_its_new_key(tmp_path):
    span, settings = {"low": 1, "high": 3}, {"task.nms_iou": "0.4"}
    search = {"search": {"ranges": {"task": {"box_weight": span}}}, "config": {}, "settings": settings}
    Sweep(tmp_path, [Job("0", settings, {})], search=search).save()
    sweep = Sweep.open(tmp_path)
    assert sweep.search["search"]["ranges"]["model"] == {"criterion": {"box_weight": span}}
    assert sweep.jobs[0].settings == sweep.search["settings"] == {"model.postprocessor.nms_iou": "0.4"}


def test_a_moved_setting_that_is_typed_gives_the_line_to_type(cli):
    advice = cli("check +recipe=ssd_mobilenet task.matching=threshold task.thresholds=[0.4,0.6]", 2).err
    assert "Set model.matcher.rule=threshold 'model.matcher.thresholds=[0.4,0.6]'" in advice


def test_a_stored_run_keeps_its_arithmetic():
    assert Run.open(FIXTURE).config["model"]["fuse_layers"] is False
