"""The pre-trained generator against TRL and transformers, on the same photos and adapters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import eq
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.baselines.cider import DictionaryCider
from benchmarks.bench import Size
from benchmarks.commands import rlcap
from benchmarks.timing import Work, count_flops, race, seconds, share_of_peak
from benchmarks.vlm_bench import VLMBench
from rlcap import Captioner
from rlcap.data.photos import load_batches
from rlcap.data.store import Dataset
from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import END
from rlcap.generators.decoding import Decoder
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder import load_encoder
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import StoredFeatures
from rlcap.models.vlm.inputs import load_inputs
from rlcap.training.context import RunContext
from rlcap.training.generator_worker import GeneratorWorker
from rlcap.training.optimizers import optimizer_settings
from rlcap.training.rollout_worker import RolloutWorker

Figures = dict[str, float]

_BATCH, _BEAM_BATCH = 8, 32  # photos
_TURNS_ON_A_GPU = 16  # steps or batches. A CPU's are long enough to time one.
_RUN_PHOTOS, _RUN_EPOCHS = (8, 2), 2
_CARD_BYTES = 24e9


def vlm_finetune(bench: VLMBench, size: Size) -> Figures:
    """Likelihood steps with all of each photo's captions, against `SFTTrainer`."""
    context, peer = bench.context(size, int(_BATCH * size.scale)), bench.peer(size)
    learner = GeneratorWorker(context, context.networks.new_generator(bench.device))

    def theirs(rows: np.ndarray, photos_per_step: int) -> float:
        columns = (bench.dataset.column(name, rows) for name in ("path", "references"))
        return peer.finetune(*columns, photos_per_step)

    return _race_training(bench, size, context, "likelihood", learner.update, theirs)


def vlm_policy(bench: VLMBench, size: Size) -> Figures:
    """Five samples for each photo, CIDEr-D and one update, against `GRPOTrainer`."""
    context, peer = bench.context(size, int(_BATCH * size.scale)), bench.peer(size)
    policy, cider = context.config.policy, _plain_cider(bench.dataset)

    def theirs(rows: np.ndarray, photos_per_step: int) -> float:
        def reward(place: int, text: str) -> float:
            return cider(int(rows[place]), text)

        paths = bench.dataset.column("path", rows)
        return peer.policy(paths, reward, photos_per_step, policy.samples, policy.temperature)

    return _race_training(bench, size, context, "policy", _policy_step(bench, context), theirs)


def vlm_beam(bench: VLMBench, size: Size) -> Figures:
    """Beam 3 from stored image tokens, against `generate`."""
    model, peer = SavedModel.open(bench.model), bench.peer(size).merged()
    with _precision(bench.dtype(size)):
        generator = model.frozen_generator(bench.device)
    decoder = Decoder(generator, None, model.vocabulary, model.decoding)
    features = StoredFeatures(bench.dataset.vectors, bench.dataset.grids, bench.device)
    prompt = model.generator.architecture["prompt"]
    inputs = load_inputs(BaseModelId.parse(bench.dataset.encoder)).for_photo(prompt)

    def theirs(rows: np.ndarray) -> list[str]:
        return peer.beam_search(inputs["input_ids"], torch.tensor(bench.dataset.grids[rows]))

    ours = partial(decoder.caption_stored, features)
    figures, *captions = _race_inference(bench, size, ours, theirs, _BEAM_BATCH, 32)
    tokens = np.mean(list(map(len, generator.tokenizer.encode(captions[0]))))
    return figures | {
        "same_captions": np.mean(list(map(eq, *captions, strict=True))),
        "tokens": tokens,
    }


def vlm_encode(bench: VLMBench, size: Size) -> Figures:
    """From JPEG files to image tokens, against transformers' processor and model."""
    encoder = load_encoder(bench.dataset.encoder, bench.device, size.precision)
    peer, paths = bench.peer(size).merged(), partial(bench.dataset.column, "path")

    def ours(rows: np.ndarray) -> torch.Tensor:
        (batch,) = load_batches(paths(rows), encoder.load, len(rows))
        return encoder(torch.from_numpy(np.stack([each for _, each in batch]))).grids.cpu()

    figures, *tokens = _race_inference(
        bench, size, ours, lambda r: peer.encode(paths(r)).cpu(), _BATCH, 8
    )
    cosines = torch.cosine_similarity(*(torch.stack(each).float() for each in tokens), dim=2)
    return figures | {"cosine": cosines.mean().item()}


def vlm_caption(bench: VLMBench, size: Size) -> Figures:
    """From JPEG files to captions by beam 3: `Captioner.caption` against the `pipeline`."""
    pipeline, paths = bench.peer(size).merged().captioner(), partial(bench.dataset.column, "path")
    with _precision(bench.dtype(size)):
        captioner = Captioner.load(bench.model)

    def ours(rows: np.ndarray) -> list[str]:
        return captioner.caption(paths(rows), beam=3)

    figures, *captions = _race_inference(bench, size, ours, lambda r: pipeline(paths(r)), _BATCH, 4)
    return figures | {"same_captions": np.mean(list(map(eq, *captions, strict=True)))}


def vlm_rerank(bench: VLMBench, size: Size) -> Figures:
    """`Captioner.caption` with reranking, against its own beam search."""
    paths = partial(bench.dataset.column, "path")
    with _precision(bench.dtype(size)):
        captioner = Captioner.load(bench.model)
        captioner.options(method="rerank")

    def decoding(method: str) -> Work:
        return lambda rows: captioner.caption(paths(rows), method=method)

    figures, *_ = _race_inference(bench, size, decoding("rerank"), decoding("beam"), _BATCH, 8)
    del figures["share_of_peak"]  # products of integers are not counted
    return figures


def vlm_run(bench: VLMBench, size: Size) -> Figures:
    """Two likelihood epochs on 8 photos: `rlcap prepare` and `rlcap train`, against TRL.

    rlcap's side includes its start-up and validation. TRL's is only its training steps.
    """
    peer = bench.peer(size)
    with TemporaryDirectory() as folder:
        data = Path(folder, "data")
        options = "--encoder", bench.encoder, "--image-text-model", "none"
        preparing = rlcap("prepare", bench.source(*_RUN_PHOTOS), "--out", data, *options)[-1][0]
        epochs = {"generator_pretrain": _RUN_EPOCHS, "discriminator_pretrain": 0, "adversarial": 0}
        schedule = (f"schedule.{stage}_epochs={count}" for stage, count in epochs.items())
        training = rlcap("train", "--data", data, "--out", Path(folder, "run"), *schedule)[-1][0]
        rows = np.tile((dataset := Dataset(data)).rows("train"), _RUN_EPOCHS)
        columns = dataset.column("path", rows), dataset.column("references", rows)
        theirs = peer.finetune(*columns, 4) * len(rows) / 4
    own = preparing + training
    return {"ratio": theirs / own, "seconds": own, "baseline_seconds": theirs, "prepare": preparing}


def vlm_memory(bench: VLMBench, size: Size) -> Figures:
    """The peak on a GPU of a learner and a rollout actor together, with a 24 GB card's budgets."""
    if bench.device.type != "cuda":
        return {}
    card = torch.cuda.get_device_properties(bench.device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, _CARD_BYTES / card))
    with patch("rlcap.generators.vlm.sizes.gpu_bytes", return_value=_CARD_BYTES):
        step = _policy_step(bench, bench.context(size, 32))
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        for number in range(4):  # the later ones are replayed as graphs
            step(number)
    torch.cuda.set_per_process_memory_fraction(1.0)
    return {"peak_gb": torch.cuda.max_memory_reserved() / 1e9}


def _policy_step(bench: VLMBench, context: RunContext) -> Work:
    """The workers of the learner and of a rollout actor, called directly."""
    learner = GeneratorWorker(context, context.networks.new_generator(bench.device))
    learner.trainer.restart(learner.trainer.weights, *optimizer_settings(context, "policy"))
    sampler, batches = RolloutWorker(context, bench.device), context.data.batches("policy")

    def step(number: int) -> None:
        sampler.generator.load_weights(learner.trainer.weights)
        learner.update(number, sampler.sample(**batches.rollout_request([number])))

    return step


def _plain_cider(dataset: Dataset) -> Callable[[int, str], float]:
    def words(texts: Sequence[str]) -> list[list]:
        return [[*each, END] for each in tokenize(texts, dataset.unit)]

    cider = DictionaryCider(list(map(words, dataset.column("references", dataset.rows("train")))))
    return lambda row, text: cider(row, words([text])[0])


def _race_training(
    bench: VLMBench,
    size: Size,
    context: RunContext,
    stage: str,
    ours: Work,
    theirs: Callable[[np.ndarray, int], float],
) -> Figures:
    """The figures are for one photo. The peer's turn lies between two of rlcap's."""
    batches, photos = context.data.batches(stage), context.data.batch_size
    on_gpu = bench.device.type == "cuda"
    count = _TURNS_ON_A_GPU if on_gpu else max(1, 4 // photos)
    steps, others = range(1, 1 + count), range(1 + count, 1 + 2 * count)
    rows = np.concatenate([batches[step] for step in steps])

    def turn(numbers: range) -> float:
        return seconds(lambda _: [ours(number) for number in numbers])

    flops = count_flops(ours, 0) / photos
    turn(others)  # a warm-up, in which a GPU records its graphs
    theirs(rows[:1], 1)
    before, baseline = turn(steps), theirs(rows, photos) / photos
    own = (before + turn(steps)) / 2 / len(rows)
    share = share_of_peak(flops, own, bench.device, bench.dtype(size))
    return {
        "ratio": baseline / own,
        "seconds": own,
        "baseline_seconds": baseline,
        "batch": photos,
        "share_of_peak": share,
    }


def _race_inference(
    bench: VLMBench, size: Size, ours: Work, theirs: Work, batch: int, least: int
) -> tuple[Figures, list, list]:
    """The figures for one photo, from at least `least` photos, and each side's results."""
    photos, on_gpu = int(batch * size.scale), bench.device.type == "cuda"
    rows, results = np.arange(max(least, photos)), ([], [])
    sides = (
        lambda some, side=side, found=found: found.extend(side(some))
        for side, found in zip((ours, theirs), results, strict=True)
    )
    batches = np.split(rows, len(rows) // photos) * (_TURNS_ON_A_GPU // 4 if on_gpu else 1)
    figures = race(*sides, batches[:3] if on_gpu else [rows[-2:]], batches)
    figures |= {
        key: figures[key] / len(batches) / photos for key in ("seconds", "baseline_seconds")
    }
    counted = max(1, photos // 4)
    flops = count_flops(ours, rows[:counted]) / counted
    share = share_of_peak(flops, figures["seconds"], bench.device, bench.dtype(size))
    return figures | {"batch": photos, "share_of_peak": share}, *(
        each[-len(rows) :] for each in results
    )


@contextmanager
def _precision(dtype: torch.dtype) -> Iterator[None]:
    """`Captioner` has no such option: it asks the hardware."""
    answer = {"return_value": dtype == torch.bfloat16}
    with (
        patch("rlcap.runtime.devices.cpu_has_bfloat16", **answer),
        patch("torch.cuda.is_bf16_supported", **answer),
    ):
        yield
