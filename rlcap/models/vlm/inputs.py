"""What a base model is given: a photo's pixels, and the chat prompt around its image tokens."""

from functools import lru_cache
from typing import Any

from PIL import Image

from rlcap.data.photos import PhotoLike, load_photo
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.loading import load_config, load_processor
from rlcap.runtime.errors import UserError

_SMOLVLM_TYPES = ("idefics3", "smolvlm")
_FIXED_SIZE_TYPES = (*_SMOLVLM_TYPES, "llava")
_TOKENS_PER_SIDE = 16  # for models that take any resolution
_DEFAULT_SIDE = 512


class ModelInputs:
    """Wraps the model's own processor, set up so that every photo gives as many image tokens.

    SmolVLM sees the whole photo at its tower's resolution, without extra tiles. LLaVA resizes and
    crops as it always does. A model that takes any resolution, such as Qwen-VL, is given a square.
    """

    def __init__(self, base: BaseModelId) -> None:
        self.base, self.config, self.processor = base, load_config(base), load_processor(base)
        images = getattr(self.processor, "image_processor", None)
        if not (images and self.processor.chat_template and hasattr(self.config, "image_token_id")):
            raise UserError(
                f"{base.name} is not a vision-language model with a chat template. For a timm "
                "model on the hub, write hf-hub: before its name."
            )
        self._square, self._side = self.config.model_type not in _FIXED_SIZE_TYPES, _DEFAULT_SIDE
        if self.config.model_type in _SMOLVLM_TYPES:
            # `do_resize` only enlarges the photo for the tiles, before it is reduced again.
            images.do_image_splitting = images.do_resize = False
        elif hasattr(images, "merge_size"):
            self._side = _TOKENS_PER_SIDE * images.patch_size * images.merge_size

    def picture(self, photo: PhotoLike) -> Image.Image:
        """What the processor is given. Like transformers, it ignores an RGB profile."""
        return Image.fromarray(load_photo(photo, self._side, self._square, srgb=False))

    def pixel_values(self, photo: PhotoLike) -> Any:
        outputs = self.processor.image_processor(images=[self.picture(photo)], return_tensors="pt")
        return outputs["pixel_values"]

    def chat(self, prompt: str, answer: str | None = None) -> str:
        """The conversation as text. Without an `answer`, it ends where the caption begins."""
        messages = [{"role": "user", "content": [{"type": "image"}, _text(prompt)]}]
        if answer is not None:
            messages.append({"role": "assistant", "content": [_text(answer)]})
        return self.processor.apply_chat_template(
            messages, add_generation_prompt=answer is None, tokenize=False
        )

    def for_photo(self, prompt: str, photo: PhotoLike | None = None) -> Any:
        """The arguments of the model's `forward` for one photo, by default a blank one."""
        added = self.processor.tokenizer.get_added_vocab()
        if special := [token for token in added if token.strip() and token in prompt]:
            raise UserError(
                f"generator.prompt has {special[0]!r}, a special token of {self.base.name}. "
                "Remove it: rlcap adds the image and the chat's markers itself."
            )
        picture = self.picture(Image.new("RGB", (64, 64), "white") if photo is None else photo)
        text, start = self.chat(prompt), self.processor.tokenizer.bos_token
        has_start = bool(start) and text.startswith(start)  # as `apply_chat_template` decides
        return self.processor(
            text=[text], images=[picture], add_special_tokens=not has_start, return_tensors="pt"
        )


@lru_cache(maxsize=4)
def load_inputs(base: BaseModelId) -> ModelInputs:
    """`base` is pinned. Loading a processor takes over a second, so it is kept."""
    return ModelInputs(base)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
