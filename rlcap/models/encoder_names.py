"""How encoders are named. This imports no torch, so comparing two names is quick.

A dataset and a model record their encoder as one of:

    vgg16.tv_in1k                          a timm model
    local-dir:/path                        a folder of timm weights
    vlm:OWNER/NAME@REVISION#CHECKSUM       a vision-language model on the hub
    vlm:/path@#CHECKSUM                    a folder with a vision-language model
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

LOCAL, VLM = "local-dir:", "vlm:"
ALIASES = {
    "smolvlm": f"{VLM}HuggingFaceTB/SmolVLM-256M-Instruct",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "vgg16": "vgg16.tv_in1k",
}
DEFAULT_ENCODER = "smolvlm"
DEFAULT_LSTM_ENCODER = "dinov2"

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_PINNED = re.compile(rf"{VLM}(.+)@([0-9a-f]*)#([0-9a-f]{{64}})")


class BaseModelId(NamedTuple):
    """A vision-language model. Once it is pinned, it has a checksum and, on the hub, a revision."""

    name: str
    revision: str = ""
    checksum: str = ""

    @classmethod
    def parse(cls, encoder: str) -> "BaseModelId":
        pinned = _PINNED.fullmatch(encoder)
        return cls(*pinned.groups()) if pinned else cls(encoder.removeprefix(VLM))

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def __str__(self) -> str:
        return VLM + self.name + (f"@{self.revision}#{self.checksum}" if self.checksum else "")


def encoder_name(name: str) -> str:
    """The name to record, which is the same however the user spelled it.

    OWNER/NAME is a vision-language model on the hub, unless OWNER is a folder here. Any other name
    with a slash is a folder.
    """
    name = ALIASES.get(name, name).removeprefix("hf-hub:timm/").removeprefix("timm/")
    if name.startswith((VLM, "hf-hub:")) or ("/" not in name and not name.startswith(LOCAL)):
        return name
    if _HUB_ID.fullmatch(name) and not Path(name).parent.exists():
        return VLM + name
    folder = Path(name.removeprefix(LOCAL)).expanduser().resolve()
    return (VLM if _holds_a_vlm(folder) else LOCAL) + str(folder)


def is_vlm(encoder: str) -> bool:
    return encoder.startswith(VLM)


def short_name(encoder: str) -> str:
    """What a user would type for a recorded name."""
    return BaseModelId.parse(encoder).name if is_vlm(encoder) else encoder


def same_encoder(first: str, second: str) -> bool:
    """Two pinned models are the same if their files are. Otherwise the names decide."""
    if not (is_vlm(first) and is_vlm(second)):
        return first == second
    one, other = BaseModelId.parse(first), BaseModelId.parse(second)
    if one.checksum and other.checksum:
        return one.checksum == other.checksum
    return one.name == other.name


def _holds_a_vlm(folder: Path) -> bool:
    """A config of transformers has a `model_type`, and one of timm has none."""
    try:
        return "model_type" in json.loads((folder / "config.json").read_bytes())
    except (OSError, TypeError, ValueError):
        return False
