"""How encoders are named. This imports no torch, so comparing two names is quick.

A dataset and a model record their encoder as one of:

    vgg16.tv_in1k                          a timm model
    local-dir:/path                        a folder of timm weights
    vlm:OWNER/NAME@REVISION#CHECKSUM       a vision-language model on the hub
    vlm:/path@#CHECKSUM                    a folder with a vision-language model
    siglip:OWNER/NAME@REVISION#CHECKSUM    a SigLIP image-text model, on the hub or in a folder
"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rlcap.data.store import Dataset

LOCAL, VLM, SIGLIP = "local-dir:", "vlm:", "siglip:"
ALIASES = {
    "smolvlm": f"{VLM}HuggingFaceTB/SmolVLM-256M-Instruct",
    "siglip2": f"{SIGLIP}google/siglip2-base-patch16-224",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "vgg16": "vgg16.tv_in1k",
}
DEFAULT_ENCODER = "smolvlm"
DEFAULT_LSTM_ENCODER = DEFAULT_IMAGE_TEXT_MODEL = "siglip2"
NO_IMAGE_TEXT_MODEL = "none"

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_PINNED = re.compile(r"(.+)@([0-9a-f]*)#([0-9a-f]{64})")


class BaseModelId(NamedTuple):
    """A transformers model. Once it is pinned, it has a checksum and, on the hub, a revision."""

    name: str
    revision: str = ""
    checksum: str = ""

    @classmethod
    def parse(cls, encoder: str) -> BaseModelId:
        name = encoder.removeprefix(_prefix(encoder))
        pinned = _PINNED.fullmatch(name)
        return cls(*pinned.groups()) if pinned else cls(name)

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def as_encoder(self, prefix: str) -> str:
        return prefix + self.name + (f"@{self.revision}#{self.checksum}" if self.checksum else "")

    def __str__(self) -> str:
        return self.as_encoder(VLM)


def encoder_name(name: str) -> str:
    """The name to record, which is the same however the user spelled it.

    OWNER/NAME is on the hub, unless OWNER is a folder here. It is a vision-language model, unless
    it is one of Google's SigLIP models. Any other name with a slash is a folder.
    """
    name = ALIASES.get(name, name).removeprefix("hf-hub:timm/").removeprefix("timm/")
    if name.startswith((VLM, SIGLIP, "hf-hub:")) or (
        "/" not in name and not name.startswith(LOCAL)
    ):
        return name
    if _HUB_ID.fullmatch(name) and not Path(name).parent.exists():
        return (SIGLIP if name.startswith("google/siglip") else VLM) + name
    folder = Path(name.removeprefix(LOCAL)).expanduser().resolve()
    return {None: LOCAL, "siglip": SIGLIP}.get(_model_type(folder), VLM) + str(folder)


def image_text_model_name(name: str) -> str:
    """As `encoder_name`, for a name that can only mean a SigLIP model."""
    if name == NO_IMAGE_TEXT_MODEL:
        return name
    return BaseModelId.parse(encoder_name(name).removeprefix(LOCAL)).as_encoder(SIGLIP)


def is_vlm(encoder: str) -> bool:
    return encoder.startswith(VLM)


def lacks_word_embeddings(dataset: Dataset) -> bool:
    """Whether `prepare` would add them."""
    return dataset.word_embeddings is None and is_siglip(dataset.encoder) and bool(dataset.words)


def is_siglip(encoder: str) -> bool:
    return encoder.startswith(SIGLIP)


def short_name(encoder: str) -> str:
    """What a user would type for a recorded name."""
    return BaseModelId.parse(encoder).name


def same_encoder(first: str, second: str) -> bool:
    """Two pinned models are the same if their files are. Otherwise the names decide."""
    if _prefix(first) != _prefix(second):
        return False
    one, other = BaseModelId.parse(first), BaseModelId.parse(second)
    if one.checksum and other.checksum:
        return one.checksum == other.checksum
    return one.name == other.name


def _prefix(encoder: str) -> str:
    """What marks a model that can be pinned, or nothing."""
    return VLM if is_vlm(encoder) else SIGLIP if is_siglip(encoder) else ""


def _model_type(folder: Path) -> str | None:
    """A config of transformers has one, and one of timm has none."""
    try:
        return str(json.loads((folder / "config.json").read_bytes())["model_type"])
    except KeyError, OSError, TypeError, ValueError:
        return None
