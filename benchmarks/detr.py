"""Holds our DETR against transformers': python -m benchmarks.detr IMAGE... [--torch-python PYTHON]

That interpreter needs torch, timm, transformers and scipy. It runs this file too, and so imports nothing of ours.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

NAME = "facebook/detr-resnet-50"
_TOLERANCE = 1e-3
_WHOLE, _PICTURE, _PADDED = (347, 461), (250, 416), (416, 416)  # heights and widths
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_LABELS = np.array([1, 17, 3]), np.float32([[0.5, 0.5, 0.3, 0.6], [0.2, 0.3, 0.1, 0.2], [0.7, 0.8, 0.4, 0.2]])


def views(path: Path) -> dict[str, tuple[np.ndarray, tuple[int, int]]]:
    """Pixels from 0 to 1, and the size of the picture in them: at an odd size, and letterboxed."""
    photo = Image.open(path).convert("RGB")
    whole, picture = (np.float32(photo.resize(size[::-1])) / 255 for size in (_WHOLE, _PICTURE))
    padded = np.full((*_PADDED, 3), 0.5, np.float32)
    padded[: _PICTURE[0], : _PICTURE[1]] = picture
    return {"whole": (whole, _WHOLE), "letterboxed": (padded, _PICTURE)}


def write_reference(paths: list[Path], out: Path) -> None:
    import torch
    from transformers import DetrForObjectDetection

    model, arrays = DetrForObjectDetection.from_pretrained(NAME).eval(), {}
    labels = [{"class_labels": torch.tensor(_LABELS[0]), "boxes": torch.tensor(_LABELS[1])}]
    for number, path in enumerate(paths):
        for view, (pixels, (height, width)) in views(path).items():
            mask = torch.zeros(1, *pixels.shape[:2], dtype=torch.long)
            mask[:, :height, :width] = 1
            with torch.no_grad():
                found = model(torch.tensor((pixels - _MEAN) / _DEVIATION).permute(2, 0, 1)[None], mask, labels=labels)
            outputs = {"logits": found.logits[0], "boxes": found.pred_boxes[0], "loss": found.loss}
            arrays |= {f"{number} {view} {name}": values.numpy() for name, values in outputs.items()}
    np.savez(out, **arrays)


def differences(paths: list[Path], reference: dict[str, np.ndarray]) -> dict[str, float]:
    """The greatest of each kind. The model has COCO's 80 classes, and theirs 11 more that were never taught."""
    from scipy.special import softmax

    from framework.core.lazy import tf
    from framework.runs.run import Run
    from framework.workflows.prediction.predict import open_inference
    from framework.workflows.published import run_folder

    inference, gaps = open_inference(Run.open(run_folder(NAME))), dict[str, float]()
    network = tf.function(inference.outputs, [tf.TensorSpec([1, None, None, 3])], autograph=False)
    for number, path in enumerate(paths):
        for view, (pixels, size) in views(path).items():
            logits, boxes = (reference[f"{number} {view} {name}"] for name in ("logits", "boxes"))
            outputs, rows = network(2 * pixels[None] - 1), [-1, *inference.class_ids]
            our_logits, shares = outputs["logits"][0, -1].numpy(), np.tile(np.divide(size, pixels.shape[:2])[::-1], 2)
            found = {
                "logits": our_logits - logits[:, rows],
                "probabilities": softmax(our_logits, 1) - softmax(logits, 1)[:, rows],
                "boxes": outputs["boxes"][0, -1].numpy() / shares - boxes,
            }
            if view == "whole":
                found["loss"] = _our_loss(inference.plan.model, logits, boxes) - reference[f"{number} {view} loss"]
            for name, gap in found.items():
                gaps[f"{name}, {view}"] = max(gaps.get(f"{name}, {view}", 0.0), float(np.abs(gap).max()))
    return gaps


def _our_loss(model: object, logits: np.ndarray, boxes: np.ndarray) -> float:
    """Our matcher and criterion, on their outputs."""
    from framework.models.detectors.detr.matching import Objects

    given = np.roll(logits, 1, 1)[None], boxes[None], Objects(_LABELS[0][None], _LABELS[1][None])
    terms = model.criterion(*given, model.matcher(*given))
    return float(sum(terms.values())[0]) / len(_LABELS[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.reference:
        write_reference(options.images, options.reference)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "reference.npz")
        subprocess.run([options.torch_python, "-P", __file__, *options.images, "--reference", file], check=True)
        gaps = differences(options.images, dict(np.load(file)))
    for name, gap in gaps.items():
        print(f"{name:28} {gap:.1e}")
    sys.exit(not all(gap <= _TOLERANCE for gap in gaps.values()))


if __name__ == "__main__":
    main()
