"""Chooses among a beam's captions with the image-text model's match."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlcap.generators.interface import Tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import directions
from rlcap.models.vlm.files import pin

TextEncoder = Callable[[Sequence[str]], Tensor]
"""An image-text model's embeddings [R, D] of some texts."""

MATCH_WEIGHT = 50  # from 25 to 100 scores about the same. SigLIP's own logits use about 110.


def load_text_encoder(name: str, device: torch.device, precision: str = "auto") -> TextEncoder:
    from rlcap.models.siglip import SiglipTextEncoder  # slow to import

    return SiglipTextEncoder(pin(BaseModelId.parse(name)), device, precision)


def match_order(
    encode: TextEncoder,
    tokenizer: Tokenizer,
    embeddings: Tensor,
    captions: Tensor,
    log_probs: Tensor,
) -> Tensor:
    """The indices [B, K] of captions [B, K, T], by their log-probability plus their match.

    `embeddings` [B, D] are the images'. A caption with a log-probability of -inf stays last.
    """
    scores, finished = log_probs.clone(), log_probs.isfinite()
    if len(images := finished.nonzero()[:, 0]):
        texts = encode(tokenizer.decode(captions[finished].tolist()))
        scores[finished] += MATCH_WEIGHT * (texts * directions(embeddings)[images]).sum(1)
    return scores.sort(dim=1, descending=True, stable=True).indices
