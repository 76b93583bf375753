"""The options of decoding, as a model stores them and as a user changes them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from rlcap.generators.house_rules import HouseRules
from rlcap.runtime.errors import UserError

Method = Literal["beam", "rerank", "sample", "consensus"]

_MAX_WIDTH = 100  # of a beam, and of the captions for one photo
_SAMPLING_OPTIONS = {"temperature", "top_k", "top_p", "seed"}
_CONSENSUS_OPTIONS = {"candidates", "samples"}


@dataclass(frozen=True)
class DecodingOptions:
    method: Method = "beam"
    beam: int = 3
    length_bonus: float = 0
    """Added to a caption's log-probability for each word, in every beam search."""
    min_length: int = 1
    max_length: int | None = None
    """In words. It may be above the limit that G was trained with."""
    temperature: float = 1
    top_k: int | None = None
    top_p: float = 1
    seed: int = 0
    count: int = 1
    """Distinct captions for each image. Fewer are returned if no more are found."""
    ban: Sequence[str] = ()
    """Phrases that no caption may contain. A list, or a single phrase, becomes a tuple."""
    max_characters: int | None = None
    candidates: int = 10
    samples: int = 48
    """Consensus chooses among so many candidates, by their agreement with so many samples."""

    def __post_init__(self) -> None:
        ban = [self.ban] if isinstance(self.ban, str) else self.ban
        HouseRules(ban, self.max_characters)  # which checks both
        object.__setattr__(self, "ban", tuple(dict.fromkeys(ban)))
        rules = {
            f"method is one of {', '.join(get_args(Method))}": self.method in get_args(Method),
            f"beam is from 1 to {_MAX_WIDTH}": 1 <= self.beam <= _MAX_WIDTH,
            f"count is from 1 to {_MAX_WIDTH}": 1 <= self.count <= _MAX_WIDTH,
            f"candidates is from 1 to {_MAX_WIDTH}": 1 <= self.candidates <= _MAX_WIDTH,
            "samples is from 8 to 1000": 8 <= self.samples <= 1000,
            "length_bonus is from -10 to 10": -10 <= self.length_bonus <= 10,
            "min_length is at least 1": self.min_length >= 1,
            "max_length is at least min_length": self.max_length is None
            or self.max_length >= self.min_length,
            "max_characters is at least min_length": self.max_characters is None
            or self.max_characters >= self.min_length,
            "temperature is from 0.01 to 100": 0.01 <= self.temperature <= 100,
            "top_k is at least 1": self.top_k is None or self.top_k >= 1,
            "top_p is above 0 and at most 1": 0 < self.top_p <= 1,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UserError(f"A decoding option is out of range: {', and '.join(broken)}.")

    def updated(self, **options: Any) -> DecodingOptions:
        """With the options that are not None. An option such as `top_k` also selects its method.

        Banned phrases are added to those that are banned already.
        """
        given = {name: value for name, value in options.items() if value is not None}
        if unknown := given.keys() - (known := [field.name for field in fields(self)]):
            raise UserError(f"There is no option {min(unknown)}. Decoding has {', '.join(known)}.")
        sampling = sorted(_SAMPLING_OPTIONS & given.keys())
        consensus = sorted(_CONSENSUS_OPTIONS & given.keys())
        selecting = {"sample": sampling, "consensus": consensus, "beam": "beam" in given}
        method = given.setdefault("method", next(filter(selecting.get, selecting), self.method))
        ignored = ["beam", "length_bonus"] if method == "sample" else sampling
        ignored += consensus if method != "consensus" else []
        if unused := [name for name in ignored if name in given]:
            raise UserError(f"{unused[0]} does nothing in {method} decoding. Leave it out.")
        changed = replace(self, **given)
        return replace(changed, ban=(*self.ban, *changed.ban)) if "ban" in given else changed
