"""Checks that an architecture which rlcap's tests do not cover computes what transformers does."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.vlm.architecture import DEFAULT_PROMPT
from rlcap.generators.vlm.generator import VLMGenerator
from rlcap.generators.vlm.tokenizer import load_tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.encoder import VLMEncoder
from rlcap.models.vlm.inputs import load_inputs
from rlcap.models.vlm.loading import load_model
from rlcap.runtime.console import say
from rlcap.runtime.devices import is_out_of_memory
from rlcap.runtime.errors import UserError

# A model's type, and the type of its language model.
TESTED_ARCHITECTURES = {
    ("idefics3", "llama"),
    ("smolvlm", "llama"),
    ("llava", "llama"),
    ("llava", "qwen2"),
    ("qwen2_vl", "qwen2_vl_text"),
    ("qwen2_5_vl", "qwen2_5_vl_text"),
    ("qwen3_vl", "qwen3_vl_text"),
}
_CAPTION = "A red dog runs on the beach."
_TOLERANCE = 0.01  # in a token's log-probability, in float32


@cache
def check_architecture(base: BaseModelId) -> None:
    """Raises a `UserError` if the model is of an untested kind and gives other results here."""
    config = load_inputs(base).config
    if (config.model_type, config.get_text_config().model_type) in TESTED_ARCHITECTURES:
        return
    say(f"Checking the {config.model_type} architecture against transformers' own results.")
    try:
        gap = largest_gap(base)
        problem = "" if gap <= _TOLERANCE else f"its log-probabilities differ by up to {gap:.2g}"
    except Exception as error:  # an unknown architecture can fail in any way
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        problem = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200]}"
    if problem:
        raise UserError(
            f"rlcap cannot run {base.name}, a {config.model_type} model, as transformers "
            f"does ({problem}). Choose a SmolVLM, LLaVA or Qwen-VL model."
        )


@torch.no_grad()
def largest_gap(base: BaseModelId) -> float:
    """Between transformers' log-probabilities of a caption, and those of training and decoding."""
    inputs, model = load_inputs(base), load_model(base, torch.float32)
    tokenizer = load_tokenizer(base)
    photo = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    caption = torch.tensor([*tokenizer.encode([_CAPTION])[0], END])
    ids = torch.tensor(tokenizer.swap_end_id(caption.tolist()))

    example = with_answer(inputs.for_photo(DEFAULT_PROMPT, photo), ids)
    logits = model(**example).logits[0, -len(ids) - 1 : -1]
    logits[:, tokenizer.banned_model_ids] = logits[:, len(tokenizer) :] = -torch.inf
    expected = logits.log_softmax(dim=1).gather(1, ids[:, None])[:, 0]

    encoder = VLMEncoder(base, torch.device("cpu"), "float32")
    features = encoder(torch.from_numpy(encoder.load(photo))[None])
    generator = VLMGenerator(base, model, prompt=DEFAULT_PROMPT, rank=1, max_length=len(caption))
    taught = generator.log_probs(features, caption[None, None]).likelihood[0, 0]
    step, decoded = generator.prefill(features), []
    for token in caption:
        decoded.append(step.logits[0].log_softmax(dim=0)[token])
        step = generator.step(step.cache, None, token[None], rows_per_image=1)
    return float((torch.stack([taught, torch.stack(decoded)]) - expected).abs().max())


def with_answer(example: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    """A processor's output for one prompt, continued by the model's token `ids`."""
    prompt, extended = example["input_ids"], dict(example)
    for name, values in example.items():
        if values.shape == prompt.shape:  # masks and token types repeat their last value
            added = ids[None] if values is prompt else values[:, -1:].expand(1, len(ids))
            extended[name] = torch.cat([values, added], dim=1)
    return extended
