"""The RLlib Algorithm, its actors, their placement, starting Ray, and recovery."""
