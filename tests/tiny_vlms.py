"""Tiny random models of the real architectures, saved as `save_pretrained` saves real ones."""

import tokenizers
import torch
import transformers as tf

from rlcap.data.scenes import scenes

FAMILIES = ["idefics3", "smolvlm", "llava", "llava-qwen2", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"]

_SPECIAL = ["<pad>", "<s>", "<image>", "<fake_token_around_image>", "<global-img>", "<|video_pad|>"]
_SPECIAL += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<end_of_utterance>"]
_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,  # large enough that the image and the earlier tokens matter
}
_VISION = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "patch_size": 8}
_VISION |= {"image_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:SEPARATOR{% for part in m.content %}"
    "{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}<end_of_utterance>\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:ENDING{% endif %}"
)


def _tokenizer(sentencepiece=False, **named):
    """Byte-level as SmolVLM's and Qwen's are, or with LLaVA's marker for a word's start."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    if sentencepiece:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n"]
    else:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
    texts = [f" {text}" for scene in scenes()["train"][:60] for text in scene.captions()]
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(texts, trainer)
    backend.add_special_tokens(_SPECIAL)
    ends = {"bos_token": "<s>", "eos_token": "<end_of_utterance>", "pad_token": "<pad>"}
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, **ends, **named)


def _template(image, spaced):
    text = _TEMPLATE.replace("IMAGE", image).replace("SEPARATOR", " " if spaced else "{{ '\\n' }}")
    return text.replace("ENDING", "" if spaced else "{{ '\\n' }}")


def _text_config(tokenizer, **changes):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("eos", "pad")}
    # Real models often have more rows than tokens.
    return _TEXT | ids | {"vocab_size": len(tokenizer) + 3, "bos_token_id": None} | changes


def _smolvlm(family):
    name, tokenizer = {"idefics3": "Idefics3", "smolvlm": "SmolVLM"}[family], _tokenizer()
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    parts = {"image_processor": getattr(tf, f"{name}ImageProcessor")(**sizes)}
    if family == "smolvlm":
        parts["video_processor"] = tf.SmolVLMVideoProcessor()
    processor = getattr(tf, f"{name}Processor")(
        **parts, tokenizer=tokenizer, image_seq_len=4, chat_template=_template("<image>", True)
    )
    config = getattr(tf, f"{name}Config")(
        vision_config=dict(_VISION),
        text_config=_text_config(tokenizer, model_type="llama"),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return processor, config


def _llava(language_model, **changes):
    tokenizer = _tokenizer(sentencepiece=True)
    processor = tf.LlavaProcessor(
        tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=_template("<image>", True),
    )
    config = tf.LlavaConfig(
        vision_config=_VISION | {"model_type": "clip_vision_model"},
        text_config=_text_config(tokenizer, model_type=language_model, **changes),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    return processor, config


def _qwen(family):
    name = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL", "qwen3_vl": "Qwen3VL"}[family]
    tokenizer, patches = _tokenizer(), {"patch_size": 2, "temporal_patch_size": 2}
    videos = tf.Qwen3VLVideoProcessor if family == "qwen3_vl" else tf.Qwen2VLVideoProcessor
    processor = getattr(tf, f"{name}Processor")(
        image_processor=tf.Qwen2VLImageProcessor(**patches, merge_size=2),
        tokenizer=tokenizer,
        video_processor=videos(),
        chat_template=_template("<|vision_start|><|image_pad|><|vision_end|>", False),
    )
    vision = {"depth": 2, "num_heads": 2, "initializer_range": 0.3, **patches}
    if family == "qwen2_vl":
        vision |= {"embed_dim": 16, "hidden_size": 32}
    else:
        vision |= {"hidden_size": 16, "intermediate_size": 24, "out_hidden_size": 32}
        of_qwen3 = {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
        vision |= of_qwen3 if family == "qwen3_vl" else {"window_size": 16}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start"}
    config = getattr(tf, f"{name}Config")(
        vision_config=vision,
        text_config=_text_config(tokenizer, rope_parameters=rope, head_dim=8),
        **{f"{k}_token_id": tokenizer.convert_tokens_to_ids(f"<|{v}|>") for k, v in marks.items()},
    )
    return processor, config


def save_tiny_vlm(folder, family="idefics3", seed=0, **language_model):
    """`llava-NAME` is LLaVA on another language model, whose config `language_model` changes."""
    if family.startswith("llava"):
        processor, config = _llava(family.partition("-")[2] or "llama", **language_model)
    else:
        processor, config = (_qwen if family.startswith("qwen") else _smolvlm)(family)
    torch.manual_seed(seed)
    model = tf.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_tiny_siglip(folder):
    """Its text side takes 16 tokens."""
    tokenizer = _tokenizer()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <end_of_utterance>",
        special_tokens=[("<end_of_utterance>", tokenizer.eos_token_id)],
    )
    sizes = {key: _VISION[key] for key in _VISION.keys() - {"patch_size", "image_size"}}
    text = sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": 16}
    torch.manual_seed(0)
    config = tf.SiglipConfig(text_config=text, vision_config=dict(_VISION))
    tf.SiglipModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
