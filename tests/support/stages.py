"""A user's own stages that touch labels or come from other libraries."""

import dataclasses

from framework.core.lazy import import_quietly, keras, tf
from framework.transforms import Transform

CHANGES = {
    "inverted": lambda one: {"boxes": tf.gather(one.boxes, [2, 1, 0, 3], axis=1)},
    "outside": lambda one: {"boxes": one.boxes + 500},
    "nan_box": lambda one: {"boxes": one.boxes * float("nan")},
    "fewer_classes": lambda one: {"classes": one.classes[1:]},
    "unknown_class": lambda one: {"classes": one.classes + 7},
    "unknown_mask": lambda one: {"mask": one.mask * 255},
    "small_mask": lambda one: {"mask": one.mask[::2]},
    "share": lambda one: {"label": one.label * 2},
    "tags": lambda one: {"tags": one.tags + 2},
    "numbers": lambda one: {"numbers": one.numbers * 1000},
    "target": lambda one: {"target": one.target * 255},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Relabel(Transform):
    change: str

    def apply(self, example, params):
        return example.replace(**CHANGES[self.change](example))


def relabel(change, more=""):
    return f"+augment.mine={{_target_:tests.support.stages.Relabel,change:{change}{more}}}"


def mirror(image, key):
    return tf.image.stateless_random_flip_left_right(image, key)


def keras_chain():
    layers = keras.layers
    return keras.Sequential([layers.RandomFlip(), layers.RandomContrast(0.2), layers.RandomTranslation(0.2, 0.2)])


def two_flips():
    library = import_quietly("albumentations")
    return library.Compose([library.HorizontalFlip(), library.VerticalFlip()])
