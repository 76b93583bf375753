"""Chooses the frozen networks that `prepare` runs: the encoder and the image-text model."""

from rlcap.data.store import Dataset
from rlcap.models.encoder_names import (
    DEFAULT_ENCODER,
    DEFAULT_IMAGE_TEXT_MODEL,
    NO_IMAGE_TEXT_MODEL,
    SIGLIP,
    VLM,
    BaseModelId,
    encoder_name,
    image_text_model_name,
    is_siglip,
    is_vlm,
    same_encoder,
    short_name,
)
from rlcap.models.vlm.files import pin
from rlcap.runtime.errors import UserError


def choose_encoder(given: str | None, earlier: Dataset | None) -> str:
    """An existing dataset keeps its encoder, down to the revision of its weights."""
    if not earlier:
        return encoder_name(given or DEFAULT_ENCODER)
    if given and not same_encoder(earlier.encoder, encoder_name(given)):
        raise UserError(
            f"{earlier.folder} was prepared with {short_name(earlier.encoder)}, not {given}. "
            "Leave out --encoder to update it, or choose another folder."
        )
    return earlier.encoder


def choose_image_text_model(given: str | None, encoder: str, earlier: Dataset | None) -> str:
    """A dataset can gain an image-text model, and then keeps it.

    By default, a SigLIP encoder serves as one. Otherwise one is downloaded only where training will
    use it, and never beside an encoder from a folder, which may be meant to work offline.
    """
    stored = earlier.image_text_model if earlier else None
    if earlier and stored and stored != NO_IMAGE_TEXT_MODEL:
        if given and not same_encoder(stored, image_text_model_name(given)):
            raise UserError(
                f"{earlier.folder} has the image-text model {short_name(stored)}, not {given}. "
                "Leave out --image-text-model to update it, or choose another folder."
            )
        return stored
    if given:
        name = image_text_model_name(given)
        return encoder if same_encoder(name, encoder) else name
    if is_siglip(encoder):
        return stored or encoder
    wanted = is_vlm(encoder) and not BaseModelId.parse(encoder).is_folder
    return stored or (encoder_name(DEFAULT_IMAGE_TEXT_MODEL) if wanted else NO_IMAGE_TEXT_MODEL)


def pin_both(encoder: str, image_text_model: str) -> tuple[str, str]:
    """A transformers model gains its revision and checksum, and is downloaded if need be."""
    encoder = _pinned(encoder)
    try:
        return encoder, _pinned(image_text_model)
    except UserError as error:
        raise UserError(f"{error} To go on without it, give --image-text-model none.") from error


def _pinned(name: str) -> str:
    if not (is_vlm(name) or is_siglip(name)):
        return name
    return pin(BaseModelId.parse(name)).as_encoder(VLM if is_vlm(name) else SIGLIP)
