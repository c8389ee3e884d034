"""The classifier's network on an HDF5 file, as a plain Keras script. It imports nothing of ours.

python benchmarks/plain_script.py ROWS.h5 STEPS.txt
"""

import sys
from pathlib import Path

import h5py
import keras
import tensorflow as tf

with h5py.File(sys.argv[1]) as file:
    images, labels = file["x"][:][..., None], file["y"][:]
batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(labels)).batch(32).prefetch(2)

model = keras.Sequential([keras.Input(images.shape[1:]), keras.layers.Rescaling(2 / 255, -1)])
for channels, stride in (16, 1), (32, 2), (32, 1):
    model.add(keras.layers.Conv2D(channels, 3, stride, "same", use_bias=False))
    model.add(keras.layers.BatchNormalization())
    model.add(keras.layers.ReLU())
model.add(keras.layers.GlobalAveragePooling2D())
model.add(keras.layers.Dropout(0.1))
model.add(keras.layers.Dense(10))
model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

noting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: Path(sys.argv[2]).write_text(str(logs)))
model.fit(batches, callbacks=[noting], verbose=0)
