"""How encoders are named. This imports no torch, so comparing two names is quick."""

from pathlib import Path

ALIASES = {"vgg16": "vgg16.tv_in1k", "dinov2": "vit_small_patch14_dinov2.lvd142m"}
LOCAL = "local-dir:"


def encoder_name(name: str) -> str:
    """The timm name that datasets and models record, the same however the user spelled it.

    A name with a slash in it is a folder of weights, unless it is one of the hub's.
    """
    name = name.removeprefix("hf-hub:timm/").removeprefix("timm/")
    if name.startswith(LOCAL) or ("/" in name and not name.startswith("hf-hub:")):
        return LOCAL + str(Path(name.removeprefix(LOCAL)).expanduser().resolve())
    return ALIASES.get(name, name)
