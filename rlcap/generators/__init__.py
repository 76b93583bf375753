"""The generator interface, decoding over it, and the generators that implement it."""
