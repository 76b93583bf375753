"""Which epoch a run returns, judged by the epochs' records."""

from collections.abc import Sequence
from typing import Any

from rlcap.config.settings import Config
from rlcap.report.gallery import OBJECTIVE
from rlcap.training.schedule import Stage

Record = dict[str, Any]

# A round has collapsed if it keeps less than this share of the pre-trained G's figure.
_MIN_SHARES = {"val/distinct": 0.5, "val/vocabulary": 0.6, "val/mean_length": 0.7}
# A user's function may ask for short or plain captions, but not for the same one on every photo.
_MIN_SHARES_WITH_A_FUNCTION = {"val/distinct": 0.5}


def choosing_metric(config: Config) -> str:
    """`objective` is `validation.metric` plus the weighted mean of the user's reward function."""
    return OBJECTIVE if config.reward.function else config.validation.metric


def is_better(record: Record, best: Record, config: Config) -> bool:
    """Pre-training is judged by the metric alone, so that runs with any reward can share it.

    There, a tie goes to the later epoch, since only likelihood teaches what the scores ignore:
    capitals and punctuation.
    """
    if record["stage"] != Stage.ADVERSARIAL:
        name = f"val/{config.validation.metric}"
        return bool(record[name] >= best[name])
    name = f"val/{choosing_metric(config)}"
    return not record.get("collapsed") and bool(record[name] > best[name])


def has_collapsed(record: Record, pretrained: Record, human: Record, config: Config) -> bool:
    """`human` has the figures of people's captions. G may fall to those from anywhere above."""
    shares = _MIN_SHARES_WITH_A_FUNCTION if config.reward.function else _MIN_SHARES
    return any(record[k] < share * min(pretrained[k], human[k]) for k, share in shares.items())


def epoch_result(history: Sequence[Record], config: Config) -> Record:
    """The last record, plus `best`, the best score so far, for Tune."""
    name, last = f"val/{choosing_metric(config)}", history[-1]
    if not any(name in record for record in history):
        name = f"val/{config.validation.metric}"
    best = max(each[name] for each in history if name in each and not each.get("collapsed"))
    return {**last, "best": best}
