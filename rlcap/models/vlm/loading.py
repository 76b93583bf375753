"""Loads a base model with transformers. No code or kernel from the hub is ever run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import torch
import transformers
from filelock import FileLock
from safetensors import SafetensorError, safe_open

from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder, weight_bytes
from rlcap.runtime.errors import UserError

_LOCAL_ONLY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_ADVICE = "rlcap takes SmolVLM, LLaVA and Qwen-VL models that need no code of their own."
_MIN_SHARED_BYTES = 100_000_000  # a smaller model is not worth a converted copy on disk


def load_config(base: BaseModelId) -> Any:
    with explained(base):
        return transformers.AutoConfig.from_pretrained(base_folder(base), **_LOCAL_ONLY)


def load_processor(base: BaseModelId) -> Any:
    with explained(base):
        return transformers.AutoProcessor.from_pretrained(base_folder(base), **_LOCAL_ONLY)


def load_model(base: BaseModelId, dtype: torch.dtype, shared: bool = False) -> Any:
    """The whole model, frozen and on the CPU.

    transformers memory-maps weights that are stored in `dtype`, so a node's processes share one
    copy. With `shared`, weights in another format are first converted into the user's cache.
    """
    folder = base_folder(base)
    with explained(base):
        if shared and load_config(base).dtype != dtype and weight_bytes(base) > _MIN_SHARED_BYTES:
            folder = _converted(folder, base.checksum, dtype)
        return from_folder(transformers.AutoModelForImageTextToText, folder, dtype)


def load_part(base: BaseModelId, dtype: torch.dtype, language: bool, shared: bool = False) -> Any:
    """As `load_model`, for a caller that uses only the language model, or only the rest.

    The other part may be left in bfloat16, since converting takes most of the loading time.
    """
    if shared or dtype != torch.float32 or _stored_formats(base) != {"BF16"}:
        return load_model(base, dtype, shared)
    model = load_model(base, torch.bfloat16)
    text = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    for parameter in model.parameters():
        if (parameter in text) == language:
            parameter.data = parameter.data.float()
    return model


def _stored_formats(base: BaseModelId) -> set[str]:
    with explained(base):
        files = [safe_open(file, "pt") for file in base_folder(base).glob("*.safetensors")]
        return {file.get_slice(name).get_dtype() for file in files for name in file.keys()}  # noqa: SIM118


def from_folder(model_class: Any, folder: Path, dtype: torch.dtype) -> Any:
    model, report = model_class.from_pretrained(
        folder,
        dtype=dtype,
        use_safetensors=True,
        attn_implementation="sdpa",  # a config could name a kernel on the hub
        use_kernels=False,  # by default, transformers fetches some layers' kernels from the hub
        output_loading_info=True,
        **_LOCAL_ONLY,
    )
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"its files lack the weights {min(missing)}")
    return model.eval().requires_grad_(False)


def _converted(source: Path, checksum: str, dtype: torch.dtype) -> Path:
    name = f"{checksum[:32]}-{str(dtype).removeprefix('torch.')}"
    folder = platformdirs.user_cache_path("rlcap") / "bases" / name
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            model = from_folder(transformers.AutoModelForImageTextToText, source, dtype)
            model.save_pretrained(partial)
            partial.rename(folder)
    return folder


@contextmanager
def explained(
    base: BaseModelId, kind: str = "a vision-language model", advice: str = _ADVICE
) -> Iterator[None]:
    """Keeps transformers quiet, and turns its errors into a `UserError`."""
    try:
        with quietly():
            yield
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(f"{base.name} cannot be loaded as {kind} ({reason}). {advice}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' progress bars and warnings."""
    had_bars = transformers.logging.is_progress_bar_enabled()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()
