"""rlcap timed beside a baseline in the same run: python -m benchmarks [NAME...] [--json]"""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that it builds
