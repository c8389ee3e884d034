"""What an automatic split keeps together."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from framework.index.splits.name_groups import name_groups
from tests.support import CLASSIFIER, building, data

FOLDERS = f"{CLASSIFIER} data=image_folder data.root=data data.val_fraction=0.3"


def scene(seed, width=64):
    coarse = np.random.RandomState(seed).randint(20, 200, (6, width // 10, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, 64), Image.Resampling.BICUBIC)


def save(image, name, root="data"):
    image.save(data.write(f"{root}/{name}", b""))


def assert_whole(index, group_of):
    train, val = ({group_of(index.names[record]) for record in index.indices(split)} for split in ("train", "val"))
    assert train and val and not train & val and not index.seen("val").any()


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("clip1_frame1 clip1_frame2 clip2_frame1", [0, 0, 2]),
        ("beach_frame_001 park_frame_001 beach_frame_002", [0, 1, 0]),
        ("v/video_3/1 v/video_3/2 v/video_30/1", [0, 0, 2]),
        ("x_mp4-1_jpg.rf.ab x_mp4-2_jpg.rf.cd y_mp4-1_jpg.rf.ef", [0, 0, 2]),
        ("p_jpg.rf.ab p_jpg.rf.cd q_jpg.rf.ef", [0, 0, 2]),
        ("train/img7_aug_1 train/aug_2_img7 val/img7 val/img8 train/img8_rot90_flip", [0, 0, 0, 3, 3]),
        ("s1_tile_0_1 s1_tile_2_1 s2_tile_0_1", [0, 0, 2]),
        ("a/clip0_frame0 a/clip0_frame1 b/clip0_frame0 b/clip0_frame1", [0, 0, 2, 2]),
        ("a/clip0_frame0 b/clip0_frame1 a/clip1_frame0", [0, 0, 2]),
        ("cell_crop_1 cell_crop_2 frame_1 frame_2 cat(1) cat(2) showcase1_a showcase1_b", list(range(8))),
        ("img_frame_1 img_frame_2", [0, 1]),
    ],
)
def test_names_tell_of_clips_and_augmented_copies(names, groups):
    assert name_groups([f"{name}.jpg" for name in names.split()], np.full(len(groups), -1)).tolist() == groups


def test_subjects_that_are_the_classes_are_no_groups():
    names = [f"subject{person}/{shot}.png" for person in (1, 2) for shot in (1, 2)]
    assert name_groups(names, np.array([0, 0, 1, 1])).tolist() == [0, 1, 2, 3]
    assert name_groups(names, np.array([0, 1, 0, 1])).tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.mirror,
        lambda image: image.rotate(90, expand=True),
        lambda image: ImageEnhance.Brightness(image).enhance(1.4),
        lambda image: ImageEnhance.Contrast(ImageOps.flip(image)).enhance(0.6),
    ],
)
def test_augmented_copies_are_known_by_their_pixels(change):
    for seed in range(16):
        save(scene(seed, 80), f"{'ab'[seed % 2]}/{seed}.png")
        save(change(scene(seed, 80)), f"{'ab'[seed % 2]}/{seed + 100}.png")
    index = building.index(FOLDERS)
    assert len(np.unique(index.relations.images)) == 16
    assert_whole(index, lambda name: int(name[2:-4]) % 100)


def clips(count, frames, name):
    for clip in range(count):
        for frame in range(frames):
            save(scene(clip, 64 + 2 * frames).crop((2 * frame, 0, 2 * frame + 64, 64)), name(clip, frame))


def test_frames_that_are_only_numbered_are_known_by_their_pixels():
    clips(12, 8, lambda clip, frame: f"{'ab'[clip % 2]}/{clip * 8 + frame}.png")
    assert_whole(building.index(FOLDERS), lambda name: int(name[2:-4]) // 8)


def test_where_a_class_is_one_clip_stretches_of_it_are_held_out(capsys):
    clips(2, 40, lambda clip, frame: f"{'ab'[clip]}/{frame}.png")
    assert_whole(building.index(FOLDERS), lambda name: (name[0], int(name[2:-4]) // 4))
    assert "frames that follow one another" in capsys.readouterr().err


def test_unrelated_pictures_form_no_groups():
    for seed in range(60):
        save(scene(seed), f"{'ab'[seed % 2]}/{seed}.png")
    index = building.index(FOLDERS)
    assert len(np.unique(index.relations.units(np.arange(60)))) == 60


def test_a_mixture_keeps_copies_together_across_its_sets():
    for seed in range(20):
        save(scene(seed), f"{'ab'[seed % 2]}/{seed}.png", "one")
        save(scene(seed + 10), f"{'ab'[seed % 2]}/{seed + 110}.png", "two")
    sets = " ".join(f"+data.sources.{n}={{_target_:framework.sources.ImageFolder,root:{n}}}" for n in ("one", "two"))
    index = building.index(f"{CLASSIFIER} data=mixture {sets} data.val_fraction=0.3")
    assert_whole(index, lambda name: int(name[6:-4]) % 100)
