"""Plain float32 PyTorch that works the way other captioning code does, on rlcap's own weights.

The benchmarks time it, and the tests hold rlcap's fast paths against it. It has no attention.
"""
