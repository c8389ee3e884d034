"""Small Keras models, as people have them in scripts of their own."""

import numpy as np

from framework.core.lazy import keras, tf

L = keras.layers
VICTIM = 13  # the second example of the fourth batch of four


def table(value=None, count=24):
    x = np.random.RandomState(0).uniform(0.1, 0.7, (count, 3)).astype(np.float32)
    y = x.sum(1, keepdims=True)
    if value is not None:
        x[VICTIM, 1] = value
    return x, y


def network(*layers, loss="mse", optimizer="adam", **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([*layers, L.Dense(4), L.BatchNormalization(), L.Dropout(0.2), L.Dense(1, name="last")])
    model.compile(optimizer, loss, **options)
    return model


def root():
    return L.Lambda(lambda x: tf.sqrt(0.9 - x), name="root")


def state_of(model, *optimizers):
    held = [*model.variables, *(variable for one in optimizers or [model.optimizer] for variable in one.variables)]
    return [variable.numpy().tolist() for variable in held]


class Block(L.Layer):
    def __init__(self):
        super().__init__(name="block")
        self.before, self.after = L.Identity(name="before"), L.Dense(3, name="after")

    def call(self, x):
        return self.after(tf.math.log(0.9 - self.before(x)))


class Masked(L.Layer):
    """Makes infinity and NaN on purpose, and uses neither."""

    def call(self, x):
        return tf.where(x < 0, tf.sqrt(-x), x) + 0 * tf.nn.softmax(x + tf.math.log([1.0, 1, 0]))


class Adversaries(keras.Model):
    """Has no `call`, no compiled loss, and two optimizers."""

    def __init__(self):
        super().__init__()
        keras.utils.set_random_seed(0)
        self.maker, self.critic = L.Dense(3), keras.Sequential([root(), L.Dense(1)])
        self.both = [keras.optimizers.Adam(), keras.optimizers.RMSprop()]
        self.built = True
        self.compile()

    def train_step(self, real):
        with tf.GradientTape() as tape:
            first = tf.reduce_mean(self.maker(keras.random.normal(tf.shape(real))) ** 2)
        self.both[0].apply(tape.gradient(first, self.maker.trainable_weights), self.maker.trainable_weights)
        with tf.GradientTape() as tape:
            second = tf.reduce_mean(self.critic(real) ** 2)
        self.both[1].apply(tape.gradient(second, self.critic.trainable_weights), self.critic.trainable_weights)
        return {"g": first, "d": second}
