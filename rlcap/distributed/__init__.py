"""The RLlib Algorithm, its actors, their placement, starting Ray, and recovery."""

import os

from rlcap.runtime.process import skip_collection_during_imports

if "RAY_RAYLET_PID" in os.environ:  # a worker of Ray's, which is about to import an actor
    skip_collection_during_imports()
