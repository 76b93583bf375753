"""A Hugging Face vision-language model: its files, its prompt and its image encoder."""
