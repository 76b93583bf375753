"""Searches with Ray Tune: spaces, proposals, pruning and the trials' outcomes."""
