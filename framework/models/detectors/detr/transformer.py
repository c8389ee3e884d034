"""DETR's encoder and decoder. Positions are added to queries and keys in every layer, and norms come last."""

import dataclasses

from framework.core.lazy import Tensor, keras


@dataclasses.dataclass(frozen=True)
class Transformer:
    """`positions` and `is_picture` are those of the feature map's cells."""

    heads: int
    feedforward: int
    dropout: float
    positions: Tensor
    is_picture: Tensor

    def encode(self, tokens: Tensor, layers: int) -> Tensor:
        for number in range(layers):
            name = f"encoder{number}"
            placed = _add(f"{name}_placed", tokens, self.positions)
            tokens = self._attend(f"{name}_self", tokens, placed, placed, tokens, self.is_picture)
            tokens = self._feed_forward(name, tokens)
        return tokens

    def decode(self, queries: Tensor, memory: Tensor, layers: int) -> Tensor:
        """[batch, layers, queries, channels]."""
        keys = _add("decoder_keys", memory, self.positions)
        x, states = keras.layers.Rescaling(0.0, name="decoder_start")(queries), []
        for number in range(layers):
            name = f"decoder{number}"
            placed = _add(f"{name}_self_placed", x, queries)
            x = self._attend(f"{name}_self", x, placed, placed, x)
            placed = _add(f"{name}_cross_placed", x, queries)
            x = self._attend(f"{name}_cross", x, placed, keys, memory, self.is_picture)
            x = self._feed_forward(name, x)
            states.append(x)
        return _norm("decoder_norm", keras.ops.stack(states, 1))

    def _attend(self, name: str, x: Tensor, query: Tensor, key: Tensor, value: Tensor, *usable: Tensor) -> Tensor:
        from framework.models.backbones.token_layers import Attention

        channels, parts = x.shape[-1], {"query": query, "key": key, "value": value}
        projected = [_linear(f"{name}_{role}", part, channels) for role, part in parts.items()]
        attended = Attention(self.heads, name=f"{name}_attention")([*projected, *usable])
        return self._residual(name, x, _linear(f"{name}_output", attended, channels))

    def _feed_forward(self, name: str, x: Tensor) -> Tensor:
        inner = keras.layers.ReLU(name=f"{name}_relu")(_linear(f"{name}_expand", x, self.feedforward))
        return self._residual(f"{name}_final", x, _linear(f"{name}_project", inner, x.shape[-1]))

    def _residual(self, name: str, x: Tensor, change: Tensor) -> Tensor:
        if self.dropout:
            change = keras.layers.Dropout(self.dropout, name=f"{name}_dropout")(change)
        return _norm(f"{name}_norm", _add(f"{name}_sum", x, change))


def _linear(name: str, x: Tensor, channels: int) -> Tensor:
    from framework.models.backbones.token_layers import Linear

    return Linear(channels, name=name)(x)


def _add(name: str, first: Tensor, second: Tensor) -> Tensor:
    return keras.layers.Add(name=name)([first, second])


def _norm(name: str, x: Tensor) -> Tensor:
    return keras.layers.LayerNormalization(epsilon=1e-5, name=name)(x)
