"""The image encoders, the discriminator, and layers that several networks share."""
