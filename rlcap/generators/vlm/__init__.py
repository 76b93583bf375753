"""A pre-trained generator: a vision-language model's language model, with LoRA adapters."""
