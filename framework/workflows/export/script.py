"""The short script that comes with an export, and uses it without Interlock."""

from pathlib import Path

from framework.core.ranges import BYTE
from framework.engine.predict.inference import Inference
from framework.workflows.export.card import Card
from framework.workflows.export.formats import CARD


def script_path(kind: str, out: Path) -> Path:
    return (
        out / "predict.py" if kind == "saved_model" else out.with_name(f"{out.name.removesuffix(f'.{kind}')}.{kind}.py")
    )


def script_for(kind: str, out: Path, card: Card, inference: Inference) -> str:
    """It holds only what this format and task need. Classes and thresholds are read from the card."""
    import jinja2

    text = Path(__file__).with_name("script.py.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    return template.render(
        kind=kind,
        file=ascii(out.name),
        card_name=CARD,
        card=card,
        takes_photos=all(one["stands_for"] == BYTE and one["shape"][-1] == 3 for one in card["inputs"].values()),
        places={"boxes": "xyxy", **getattr(inference.predictions, "places", {})},
        enlargement=inference.enlargement,
    )
