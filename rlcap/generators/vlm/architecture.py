"""What a model folder records about a pre-trained generator. This imports no transformers."""

from typing import Any

from rlcap.models.encoder_names import BaseModelId

DEFAULT_PROMPT = "Write a short caption."

# Every linear layer inside the language model's blocks.
_TARGET_MODULES = r".*\.(text_model|language_model)\.layers\..*_proj"
_ALPHA_PER_RANK = 2


def vlm_architecture(
    base: BaseModelId, prompt: str | None, rank: int, max_length: int
) -> dict[str, Any]:
    return {
        "kind": "vlm",
        "base": base._asdict(),
        "prompt": DEFAULT_PROMPT if prompt is None else prompt,
        "rank": rank,
        "max_length": max_length,
    }


def adapter_config(base: BaseModelId, rank: int) -> dict[str, Any]:
    """The LoRA adapters' settings, as in peft's `adapter_config.json`."""
    return {
        "peft_type": "LORA",
        "base_model_name_or_path": base.name,
        "revision": base.revision or None,
        "r": rank,
        "lora_alpha": _ALPHA_PER_RANK * rank,
        "target_modules": _TARGET_MODULES,
    }
