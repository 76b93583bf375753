"""The encoder, the generator, the discriminator and decoding. Imports no Ray."""
