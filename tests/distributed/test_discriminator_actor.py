import pickle
from unittest.mock import patch

import numpy as np

from rlcap.distributed.discriminator_actor import DiscriminatorActor
from rlcap.training.context import RunContext


def test_it_trains_without_the_generators_tokenizer(tiny, token_data):
    """Importing transformers for that would cost the actor seconds, and memory."""
    generator = {"kind": "vlm", "max_length": None}
    context = RunContext(tiny({"data.path": str(token_data), "generator": generator}))
    length, actor = context.networks.max_length, DiscriminatorActor()
    negatives = np.zeros((8, length), dtype=np.int64)
    with patch("rlcap.training.networks.build_tokenizer", side_effect=AssertionError):
        actor.start_run(pickle.loads(pickle.dumps(context)), length)
        [metrics] = actor.train(range(1), 1, negatives)
        assert metrics["loss"] > 0
        assert actor.validate(negatives).keys() == {"real", "generated", "mismatched"}
        assert actor.export()
