"""Source formats, photos, the tokenizer, the vocabulary and the Arrow store."""
