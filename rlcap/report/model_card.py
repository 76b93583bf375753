"""The README.md of an exported model, in the form of a Hugging Face model card."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from rlcap.metrics.scorer import METRICS
from rlcap.models.encoder_names import BaseModelId

_USAGE = """\
```python
from PIL import Image, ImageOps
from transformers import pipeline

captioner = pipeline("image-text-to-text", "path/to/this/folder")
photo = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB"){resize}
chat = [{{"role": "user", "content": [{{"type": "image", "image": photo}}]}}]
print(captioner(chat)[0]["generated_text"][-1]["content"].strip())
```"""


class ExportSummary(NamedTuple):
    license: str | None
    """The base model's."""
    decoding: str
    """How the export decodes, in words."""
    left_behind: Sequence[str]
    scores: Mapping[str, float] | None
    """Of the export's decoding, or None if that has not been measured."""
    scored_on: str | None
    square: int | None
    """The side to which the user should resize photos, if the processor cannot."""

    def describe_scores(self) -> str:
        if not self.scores:
            return "This decoding has not been scored. To score it, export with `--data DATA`."
        figures = ", ".join(f"{name} {self.scores[name]:.3f}" for name in METRICS)
        return f"With this decoding, on {self.scored_on}: {figures}."

    def describe_square(self) -> str:
        return (
            f"Resize each photo to {self.square} x {self.square} pixels first, as rlcap does in "
            "training and scoring. This model's processor cannot."
        )


def model_card(base: BaseModelId, licence: Mapping[str, str], summary: ExportSummary) -> str:
    """`licence` has the fields of the base's own card. A base in a local folder is not named."""
    metadata: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "image-text-to-text",
        "tags": ["image-captioning", "rlcap"],
        **(licence or {"license": "unknown"}),
    }
    origin = "a vision-language model"
    if not base.is_folder:
        metadata["base_model"], origin = base.name, f"`{base.name}` (revision `{base.revision}`)"
    terms = f"The base model's licence is `{summary.license}`, and it applies to these weights."
    if not summary.license:
        terms = "The base model's licence is unknown. Look it up before you share these weights."
    resize = f"\nphoto = photo.resize(({summary.square}, {summary.square}))"
    paragraphs = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        "# An image captioner",
        f"rlcap exported this model from {origin}, with any adapters merged in float32. {terms}",
        "## Use",
        _USAGE.format(resize=resize if summary.square else ""),
        "Give a chat with only a photo. The chat template adds the prompt that the model knows.",
        summary.square and summary.describe_square(),
        "## Scores",
        f"The model decodes by {summary.decoding}. {summary.describe_scores()}",
        summary.scores and "rlcap measured them with its own decoder, before the merge.",
        "## What only rlcap does",
        "\n".join(f"- {each}" for each in summary.left_behind),
    ]
    return "\n\n".join(str(each) for each in paragraphs if each) + "\n"
