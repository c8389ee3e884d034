"""Keras callbacks, as observers. An epoch is the steps from one evaluation to the next."""

import contextlib
import copy
import statistics
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from framework.core.errors import ConfigError, DataError, NumericError, StoppedError, first_line
from framework.core.lazy import Tensor, keras, tf
from framework.engine.devices.isolation import own_keras_session
from framework.engine.network.network import ModelState
from framework.engine.train.callback_files import CallbackFiles
from framework.engine.train.progress import Progress
from framework.engine.train.step import TrainStep
from framework.plan.criterion import direction_of
from framework.plan.keras_parts import STEERING, make_callback
from framework.runs.documents import Scores, StepLine
from framework.runs.run import Run

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Callbacks:
    """They see the Keras model with a copy of the state in it. To change that copy is an error."""

    def __init__(
        self, configs: Mapping[str, Any], run: Run, train_step: TrainStep, total_steps: int, epoch_steps: int
    ) -> None:
        self._run = run
        self._train_step, self._network, self._epoch_steps = train_step, train_step.network, epoch_steps
        self._model, self._params = self._network.model, {"epochs": -(-total_steps // epoch_steps), "verbose": 1}
        with own_keras_session(0):
            self._callbacks = {
                name: make_callback(values, f"callbacks.{name}", run.folder) for name, values in configs.items()
            }
            self._optimizer = keras.optimizers.Optimizer(0.0, name="interlock")  # only to be read
        self._files = CallbackFiles(self._callbacks, run.folder)
        self.watch_steps = any(
            _overrides(callback, hook) for callback in self._callbacks.values() for hook in _BATCH_HOOKS
        )
        self._assign = tf.function(self._network.assign, autograph=False)
        self._differs = tf.function(self._compare, autograph=False)
        self._shown, self._rate = train_step.state.model, 0.0
        self._trainable = [layer.trainable for layer in self._network.layers]
        self._in_epoch, self._losses, self._logs = False, list[float](), dict[str, Any]()

    @contextlib.contextmanager
    def attached(self, progress: Progress) -> Iterator[None]:
        """On a resume, what Keras's own callbacks had in memory is rebuilt from the run."""
        run, step, evaluated = self._run, progress.step, progress.evaluated
        if not step:  # later, the files are this run's own
            self._files.claim()
        self._model.optimizer, self._model.stop_training = self._optimizer, False
        self._losses = [line["loss"] for line in run.steps if line["step"] > evaluated]
        self._rate = last["learning_rate"] if (last := run.steps.at(step)) else 0.0
        for callback in self._callbacks.values():
            callback.set_model(self._model)
            callback.set_params(self._params | {"steps": self._epoch_steps})
            if step and isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
            if isinstance(callback, keras.callbacks.ModelCheckpoint):
                self._resume_best(callback)
        self._show(self._train_step.state.model, step)
        self._call("on_train_begin", logs={})
        for callback in self._callbacks.values():
            if isinstance(callback, keras.callbacks.TensorBoard):  # or its curves of batches would start again at 1
                callback._global_train_batch = step
        try:
            yield
        except (StoppedError, NumericError, DataError):  # they have files to close
            self._train_end()
            raise
        self._train_end()

    def step_begin(self, step: int) -> None:
        self._begin_epoch(step)
        if self.watch_steps:
            self._call("on_train_batch_begin", (step - 1) % self._epoch_steps, logs={})

    def step_end(self, line: StepLine) -> None:
        self._losses.append(line["loss"])
        self._rate = line["learning_rate"]
        if self.watch_steps:
            self._show(self._train_step.state.model, line["step"])
            self._call("on_train_batch_end", (line["step"] - 1) % self._epoch_steps, logs=line)

    def evaluated(self, step: int, state: ModelState, scores: Scores) -> None:
        """The model has the weights that were scored."""
        self._begin_epoch(step)
        self._show(state, step)
        numbers = _numbers({name: value for name, value in scores.items() if name not in ("step", "records")})
        if numbers:
            self._call("on_test_begin", logs={})
            self._call("on_test_end", logs=numbers)
        self._logs = {"step": step, "loss": statistics.fmean(self._losses or [np.nan]), "learning_rate": self._rate}
        self._logs |= {f"val_{name}": value for name, value in numbers.items()}
        self._in_epoch, self._losses = False, []
        self._call("on_epoch_end", (step - 1) // self._epoch_steps, logs=self._logs)

    def _train_end(self) -> None:
        self._assign(self._shown)  # a Keras optimizer may have used the variables since
        self._optimizer.learning_rate = self._rate
        self._call("on_train_end", logs=self._logs)

    def _begin_epoch(self, step: int) -> None:
        if not self._in_epoch:
            self._in_epoch = True
            self._show(self._train_step.state.model, step - 1)
            self._call("on_epoch_begin", (step - 1) // self._epoch_steps, logs={})

    def _show(self, state: ModelState, step: int) -> None:
        self._shown = state
        self._assign(state)
        self._optimizer.iterations.assign(step)
        self._optimizer.learning_rate = self._rate

    def _call(self, hook: str, *arguments: int, logs: Mapping[str, Any]) -> None:
        logs = copy.deepcopy(dict(logs))  # shared, as in Keras: one callback may add to it for the next
        for name, callback in self._callbacks.items():
            without = f"~callbacks.{name}"
            takes_numbers = isinstance(callback, keras.callbacks.TensorBoard | keras.callbacks.ProgbarLogger)
            numbers = self._plain_numbers()
            try:
                getattr(callback, hook)(*arguments, _numbers(logs) if takes_numbers else logs)
            except OSError:
                raise
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                raise ConfigError(
                    f"callbacks.{name} fails in {hook}, at {place.filename}:{place.lineno}: "
                    f"{type(error).__name__}: {first_line(error)}",
                    f"Correct it, or go on without it: {self._run.command('resume', without)}",
                ) from None
            finally:
                self._files.note_changes()
            if steering := self._steering(numbers):
                raise ConfigError(
                    f"callbacks.{name} {steering[0]} in {hook}. A callback may only observe, or a resume would "
                    "not be exact.",
                    steering[1],
                    f"It has changed nothing. To go on without it: {self._run.command('resume', without)}",
                )

    def _steering(self, numbers: dict[str, float]) -> tuple[str, str] | None:
        """What a callback has just done to the run, and the setting that does that job."""
        if self._model.stop_training:
            return "stops training", STEERING["EarlyStopping"]
        if self._model.optimizer is not self._optimizer or self._optimizer.learning_rate != np.float32(self._rate):
            return "sets the learning rate", STEERING["LearningRateScheduler"]
        if [layer.trainable for layer in self._network.layers] != self._trainable:
            return "freezes or thaws layers", "Set model.freeze, and to thaw, start a run with model.weights=RUN"
        if changed := self._plain_numbers().items() - numbers.items():
            return (
                f"sets {min(key for key, _ in changed)}",
                "The step is traced once, so give it its value in the config. To change it midway, resume with "
                "an override, which forks the run.",
            )
        if self._differs(self._shown):
            return (
                "changes the weights",
                "Give the layer a Keras constraint, or set model.weights or optimizer.average.",
            )
        return None

    def _plain_numbers(self) -> dict[str, float]:
        """Such as a dropout's rate, or a momentum."""
        return {
            f"{owner}.{name}": value
            for owner, part in (("optimizer", self._optimizer), *((one.name, one) for one in self._network.layers))
            for name, value in vars(part).items()
            if isinstance(value, int | float) and name[0] != "_"
        }

    def _resume_best(self, saver: Any) -> None:
        """Keras cannot tell the direction of our scores, and a resumed run must not save over a better model."""
        plan, name = self._train_step.plan, saver.monitor.removeprefix("val_")
        if saver.mode == "auto":
            ranks = name == plan.criterion.metric
            saver.mode = plan.criterion.direction if ranks else direction_of(name, plan.task, plan.metrics) or "auto"
        scored = [line.get(name) for line in self._run.evaluations]
        earlier: Sequence[float | None] = self._earlier_losses() if saver.monitor == "loss" else scored
        if saver.mode != "auto" and (scores := [score for score in (*earlier, saver.best) if score is not None]):
            saver.best = (max if saver.mode == "max" else min)(scores)

    def _earlier_losses(self) -> list[float]:
        """The mean of each epoch that has ended."""
        losses = [line["loss"] for line in self._run.steps]
        ends = range(self._epoch_steps, len(losses) - len(self._losses) + 1, self._epoch_steps)
        return [statistics.fmean(losses[end - self._epoch_steps : end]) for end in ends]

    def _compare(self, state: ModelState) -> Tensor:
        network = self._network
        changed = tf.reduce_any(network.weights.read() != state.weights)
        return changed | tf.reduce_any(network.statistics.read() != state.statistics)


def _overrides(callback: Any, hook: str) -> bool:
    if isinstance(callback, keras.callbacks.ModelCheckpoint) and callback.save_freq == "epoch":
        return False
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(keras.callbacks.Callback, hook)


def _numbers(logs: Mapping[str, Any]) -> dict[str, Any]:
    """A score without ground truth stays, as NaN, so that a table keeps its columns."""
    numbers = {name: value for name, value in logs.items() if isinstance(value, int | float | None)}
    return {name: np.nan if value is None else value for name, value in numbers.items() if name != "split"}
