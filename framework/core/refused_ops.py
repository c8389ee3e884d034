"""An op that XLA or determinism will not run. That is a matter of settings, and no record or number is to blame."""

import re
from typing import NamedTuple

from framework.core.errors import ConfigError
from framework.core.lazy import tf

_BY_DETERMINISM = re.compile(
    r"(?:Determinism is not|(?:A d|D)eterministic GPU|(?:GPU \w+|\w+) [\w ]*do not yet have a deterministic"
    r"|The GPU implementation of .* not deterministic|\w+ cannot be called when determinism).*"
)
_BY_XLA = re.compile(r"Detected unsupported operations|tf2xla conversion failed|must be a compile-time constant")
_OP_NAMES = (r"on XLA_\w+: (\w+)", r"with op (\w+)", r"\[\[\{\{node ([^}]+)\}\}", r"Detected at node (\S+)")


class Remedies(NamedTuple):
    """What the user types to turn each off."""

    determinism: str
    xla: str


IN_A_RUN = Remedies("set runtime.deterministic=false", "set runtime.xla=false")
IN_KERAS = Remedies("do not call enable_op_determinism()", "compile the model with jit_compile=False")


def raise_if_refused(error: Exception | None, remedies: Remedies = IN_A_RUN) -> None:
    if not isinstance(error, tf.errors.UnimplementedError | tf.errors.InvalidArgumentError):
        return
    text = error.message
    op = next((f"the op {found[1]}" for pattern in _OP_NAMES if (found := re.search(pattern, text))), "an op")
    in_xla = bool(_BY_XLA.search(text))
    if said := _BY_DETERMINISM.search(text):
        raise ConfigError(
            f"{op} has no deterministic kernel{' under XLA' if in_xla else ''}. TensorFlow says: {said[0][:200]}",
            f"To keep determinism, {remedies.xla}" if in_xla else "",
            f"To allow the op, at the cost of runs that repeat bit for bit, {remedies.determinism}",
        ) from None
    if in_xla:
        raise ConfigError(f"XLA cannot compile {op}.", f"To allow it, {remedies.xla}") from None
