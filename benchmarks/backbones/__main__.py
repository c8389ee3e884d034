"""python -m benchmarks.backbones [--python PATH] [WORD ...]: how far our features are from timm's and transformers'.

PATH is a Python that has torch, timm and transformers. Only cases whose names hold a WORD are run. Each is loaded as
`model.weights` loads it. It exits 1 if a pooled feature is off by 0.0001, or a map by that share of its largest value.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from framework.core.lazy import keras
from framework.engine.network.foreign_weights import from_hub
from framework.models import Classifier, Problem, ViT
from framework.models.backbones.hub import HubCheckpoint

TOLERANCE = 1e-4


def features_of(weights: str, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last map, or a transformer's tokens, and the pooled features."""
    model = Classifier(weights=weights).with_checkpoint(HubCheckpoint(weights))
    problem = Problem(kind="classification", size=pixels.shape[1:3], channels=3, class_names=("only",))
    network = model.build(problem)
    arrays = from_hub(model, problem, {weight.path: weight.numpy() for weight in network.weights}).arrays
    for weight in network.weights:
        if not weight.path.startswith("predict"):
            weight.assign(arrays[weight.path])
    layers = ("class_token", "pooled") if isinstance(model.extractor, ViT) else ("average", "dropout")
    features, pooled = keras.Model(network.input, [network.get_layer(name).input for name in layers])(2 * pixels - 1)
    return features.numpy(), pooled.numpy()


def agrees(folder: Path) -> bool:
    """Prints one row."""
    expected = np.load(folder / "expected.npz")
    name, is_random = str(expected["name"]), (folder / "config.json").exists()
    features, pooled = features_of(str(folder) if is_random else name, expected["pixels"])
    error, largest = np.abs(features - expected["features"]).max(), np.abs(expected["features"]).max()
    theirs = expected["pooled"] if "pooled" in expected else expected["features"].mean((1, 2))
    pooled_error = np.abs(pooled[:, : theirs.shape[1]] - theirs).max()  # a transformer's class token comes first
    weights = "random" if is_random else "published"
    print(f"| `{name}` | {weights} | {pooled_error:.6f} | {error:.6f} | {largest:.1f} |", flush=True)
    return bool(pooled_error < TOLERANCE and error < TOLERANCE * max(largest, 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([options.python, Path(__file__).with_name("reference.py"), out, *options.words], check=True)
        print("| Network | Weights | Pooled: error | Last map: error | Its largest value |\n|---|---|---|---|---|")
        results = [agrees(folder) for folder in sorted(Path(out).iterdir())]
    return int(not (results and all(results)))


if __name__ == "__main__":
    sys.exit(main())
