"""What is compared with what. A side is `module.function`, and `+onednn` after it turns oneDNN on for a baseline."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    work: str
    baseline: str
    ours: str
    theirs: tuple[str, ...]  # the fastest counts. With none, our own figure is the ratio
    unit: str = "images/s"

    @property
    def sides(self) -> tuple[str, ...]:
        return self.ours, *self.theirs

    @property
    def per_cpu_second(self) -> bool:
        return "CPU" in self.unit


def at_its_best(side: str) -> tuple[str, str]:
    return side, f"{side}+onednn"


def with_stock_row(name: str, work: str, baseline: str, unit: str = "images/s") -> list[Key]:
    ours, theirs = f"ours.{name}", f"plain.{name}"
    return [
        Key(name, work, f"{baseline}, with oneDNN if it helps", ours, at_its_best(theirs), unit),
        Key(f"{name}_over_stock", "The same", "The same on TensorFlow's defaults", ours, (theirs,), unit),
    ]


_UNCACHED, _CACHED, _PLAIN = "ours.pipeline_uncached", "ours.pipeline_cached", ("plain.pipeline",)
_CROPS = "1280x720 PNG, 320x320 crop, flip, four colour stages, boxes, batch 16; no cache"
_LOADER = "DataLoader with Albumentations"

# How many rounds, and the keys whose sides take turns in them.
GROUPS: list[tuple[int, list[Key]]] = [
    (
        5,
        [
            Key("pipeline_uncached", _CROPS, "Plain tf.data", _UNCACHED, _PLAIN),
            Key(
                "cache_fill", "Writing those frames to the cache", "A pass of plain tf.data", "ours.cache_fill", _PLAIN
            ),
            Key("pipeline_cached", "That pipeline from the cache, guards on", "Plain tf.data", _CACHED, _PLAIN),
            Key(
                "pipeline_cached_over_dataset_cache",
                "The same",
                "`Dataset.cache()` after decoding",
                _CACHED,
                ("plain.pipeline_in_memory",),
            ),
            Key("pipeline_uncached_over_pytorch", "No cache", _LOADER, _UNCACHED, ("pytorch.pipeline",)),
            Key("pipeline_cached_over_pytorch", "From the cache", _LOADER, _CACHED, ("pytorch.pipeline",)),
        ],
    ),
    (
        7,
        [
            Key(
                "host_feed",
                "What the host hands to a GPU: `ssd_mobilenet` at 320x320, batch 32, cached, guards and digests on",
                "Plain tf.data from `Dataset.cache()`, with the same zoom, colour and targets",
                "ours.host_feed",
                ("plain.host_feed",),
                "images per CPU second",
            )
        ],
    ),
    (
        3,
        [
            Key(
                "accelerator_busy",
                "The share of time that a stand-in GPU works, at 20 ms a step, in the real loop, with a checkpoint",
                "The whole time",
                "ours.accelerator_busy",
                (),
            )
        ],
    ),
    (
        5,
        with_stock_row(
            "small_step",
            "A whole guarded run of the smallest classifier, 8x8, batch 2",
            "`model.fit` on that model and data in memory",
            "steps/s",
        ),
    ),
    (
        7,
        [
            *with_stock_row("train_step", "SSD MobileNet v1 x0.5, 256x256, batch 8, guards on", "Keras's own layers"),
            Key(
                "train_step_over_pytorch",
                "The same",
                "The same network in PyTorch, channels-last",
                "ours.train_step",
                ("pytorch.train_step",),
            ),
        ],
    ),
    (
        5,
        [
            *with_stock_row(
                "end_to_end", "`ssd_mobilenet_small` with AdamW, on the PNG frames", "Plain tf.data and Keras"
            ),
            Key("loop_over_step", "The same", "Our step alone, on one batch", "ours.end_to_end", ("ours.step_alone",)),
        ],
    ),
    (
        15,
        [
            Key(
                "guarded",
                "That training, with guards and a line per step",
                "Our loop without them",
                "ours.end_to_end",
                ("ours.unguarded",),
            )
        ],
    ),
    (
        3,
        [
            Key(
                "warm_start",
                "From the command to the end of step 1, on 100,000 rows of HDF5 that were scanned before",
                "A plain Keras script with the same network",
                "start.ours",
                ("start.plain",),
                "starts an hour",
            )
        ],
    ),
    (
        5,
        [
            Key(
                "predict_folder",
                "`predict` on a folder of JPEG files, `ssd_mobilenet_small`, not drawn",
                "The run's ONNX file in a plain ONNX Runtime loop",
                "folders.ours",
                ("folders.plain",),
            )
        ],
    ),
    (5, [Key("guarded_fit", "`guard.fit` on a MobileNet", "`model.fit`", "fit.guarded", ("fit.plain",))]),
    (
        5,
        [
            Key(
                "hdf5_gzip",
                "100x100 rows in 64-row gzip chunks, shuffled within windows of 16 chunks; whole pipeline, no cache",
                "h5py, a row per call, fully shuffled",
                "ours.hdf5_gzip",
                ("plain.hdf5_gzip",),
            )
        ],
    ),
]
