"""A pre-trained generator as a folder of plain transformers, which decodes as rlcap does."""

import json
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from PIL import Image

from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel
from rlcap.generators.vlm.architecture import adapter_config
from rlcap.generators.vlm.tokenizer import load_tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.inputs import ModelInputs
from rlcap.models.vlm.loading import load_model, quietly
from rlcap.runtime.errors import UserError

# Goes before the base's own chat template. It adds the prompt to a photo that comes without text.
_ADD_PROMPT = """\
{%- set prompted = namespace(messages=[]) %}
{%- for message in messages %}
    {%- if message.role == 'user' and message.content is not string
        and not message.content | selectattr('text') | list %}
        {%- set photos = message.content | rejectattr('type', 'eq', 'text') | list %}
        {%- set content = photos + [{'type': 'text', 'text': PROMPT}] %}
        {%- set message = {'role': 'user', 'content': content} %}
    {%- endif %}
    {%- set prompted.messages = prompted.messages + [message] %}
{%- endfor %}
{%- set messages = prompted.messages %}
"""


def save_merged(saved: SavedModel, base: BaseModelId, folder: Path) -> int | None:
    """Writes the weights, the processor and the generation settings of beam search.

    Returns the side of the square that rlcap makes of a photo, if the processor cannot do that.
    """
    model = _merged_model(saved, base)
    model.generation_config = _generation_config(saved, base, model)
    with quietly():
        model.save_pretrained(folder)
    # With a line for each number, the biases would take four times the space.
    file = folder / "generation_config.json"
    settings = json.loads(file.read_bytes())
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in settings.items())
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return _save_processor(base, saved.generator.architecture["prompt"], folder)


def _merged_model(saved: SavedModel, base: BaseModelId) -> Any:
    """In float32, since bfloat16 would round away much of the adapters' small changes."""
    model = load_model(base, torch.float32)
    if not saved.generator.weights:
        return model
    settings = adapter_config(base, saved.generator.architecture["rank"])
    del settings["base_model_name_or_path"]
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    weights = saved.generator_weights()
    expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if {k: v.shape for k, v in weights.items()} != {k: v.shape for k, v in expected.items()}:
        raise UserError("The adapters do not fit model.json. Copy the model's folder again.")
    peft.set_peft_model_state_dict(adapted, weights)
    return adapted.merge_and_unload()


def _generation_config(saved: SavedModel, base: BaseModelId, model: Any) -> Any:
    """None of the base's own settings are kept: they may sample, or penalise repeated words."""
    tokenizer, options = load_tokenizer(base), saved.decoding
    spare_rows = range(len(tokenizer), model.get_output_embeddings().out_features)
    padding = model.generation_config.pad_token_id
    return transformers.GenerationConfig(
        do_sample=False,
        min_new_tokens=1,
        max_new_tokens=saved.generator.architecture["max_length"],
        eos_token_id=tokenizer.model_end_id,
        pad_token_id=tokenizer.model_end_id if padding is None else padding,
        suppress_tokens=[*tokenizer.banned_model_ids, *spare_rows],
        **_search_settings(options, tokenizer, saved.vocabulary.unit),
    )


def _search_settings(options: DecodingOptions, tokenizer: Any, unit: str) -> dict[str, Any]:
    """rlcap's score is the sum of log-probabilities, plus a bonus for each word.

    transformers adds a bias after the softmax, so a bias on each token that starts a word is that
    bonus. It also suppresses tokens after the softmax, where rlcap does so before. Normalising
    again mends that, but would undo the bonus. A trained model gives those tokens almost nothing.
    """
    settings: dict[str, Any] = {"num_beams": options.beam}
    if options.beam > 1:
        settings["length_penalty"] = 0.0
    if not options.length_bonus:
        return settings | {"renormalize_logits": True}
    starts = [index for index, starts in enumerate(tokenizer.word_starts(unit)) if starts]
    bonus = float(options.length_bonus)
    return settings | {"sequence_bias": [[[i], bonus] for i in tokenizer.swap_end_id(starts)]}


def _save_processor(base: BaseModelId, prompt: str, folder: Path) -> int | None:
    inputs = ModelInputs(base)  # not the cached one, which captioning may be using
    processor = inputs.processor
    width, height = inputs.picture(Image.new("RGB", (2, 1))).size
    template = processor.chat_template
    template = template["default"] if isinstance(template, dict) else template
    processor.chat_template = _ADD_PROMPT.replace("PROMPT", repr(prompt)) + template
    processor.tokenizer.chat_template = processor.chat_template
    processor.tokenizer.clean_up_tokenization_spaces = False
    is_squared = width == height
    if is_squared and hasattr(processor.image_processor, "merge_size"):
        # Qwen-VL's processor keeps a photo's shape, and takes limits on its area. These give it
        # as many tokens as rlcap's square has, whichever way they are rounded.
        processor.image_processor.size.shortest_edge = (width - 1) ** 2
        processor.image_processor.size.longest_edge = (width + 1) ** 2
    processor.save_pretrained(folder)
    return width if is_squared else None
