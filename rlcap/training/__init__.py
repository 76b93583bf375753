"""The schedule, both networks' trainers, checkpoints and the stage cache. Imports no Ray."""
