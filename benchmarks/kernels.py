"""rlcap's kernels against the baselines, with the same weights, batches and threads."""

import copy
import itertools
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from benchmarks.baselines import captioning, seqgan
from benchmarks.baselines.cider import DictionaryCider
from benchmarks.bench import Bench, Size
from benchmarks.timing import Work, count_flops, race, share_of_peak
from rlcap.config.settings import Config
from rlcap.data.vocabulary import END
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.metrics.cider import CiderReward
from rlcap.models.discriminator import Discriminator
from rlcap.models.tokens import token_mask
from rlcap.rl.estimators import advantages
from rlcap.rl.losses import Samples, make_train_batch
from rlcap.rl.rewards import cider_for, cider_reward, discriminator_reward, weighted_sum
from rlcap.rl.rollouts import Rollouts, RolloutSampler
from rlcap.runtime.devices import freeze
from rlcap.runtime.rng import fold_in

Figures = dict[str, float]

_SEQGAN_FILTERS = {1: 100, 2: 200, 3: 200, 4: 200, 5: 200, 15: 160, 20: 160}
_SEQGAN_FILTERS |= dict.fromkeys(range(6, 11), 100)
_COMPLETIONS, _SAMPLES, _BEAM = 16, 5, 3
_WARM_UP = 30  # batches, in which a CPU compiles the shapes that it will meet
_WARM_ROLLOUTS = 3


def rollouts(bench: Bench, size: Size) -> Figures:
    """Token values for 64 captions x 16 completions, with SeqGAN's D."""
    plain, device = bench.generator(size).eval(), bench.device
    plain.lstm.flatten_parameters()  # or cuDNN would gather them for the baseline at every call
    sizes = {"embedding": 64, "filters": _SEQGAN_FILTERS, "dropout": 0.25, "sees_image": False}
    plain_discriminator = Discriminator(len(plain.word_bias), 0, **sizes).to(device).eval()
    generator, discriminator = (
        freeze(copy.deepcopy(model), device, bench.dtype(size))
        for model in (plain, plain_discriminator)
    )
    sampler, batches = (
        RolloutSampler(generator),
        bench.batches(int(64 * size.scale), _WARM_ROLLOUTS + (8 if size.whole else 1)),
    )

    def roll_out(images: Tensor) -> Rollouts:
        features = bench.features[images]
        reward = weighted_sum([(1, discriminator_reward(discriminator, features.vectors))])
        return sampler.roll_out(features, reward, fold_in(0, images).to(device), 1)

    def ours(images: Tensor) -> None:
        roll_out(images).prefix_values(_COMPLETIONS)

    vectors, captions = bench.features[batches[0]].vectors, roll_out(batches[0]).captions[:, 0]
    length = token_mask(captions).sum(dim=1).float().mean().item()
    # The baseline repeats the same work for each completion, so its turns each take a part of them.
    part, timed = 2 if size.whole else 1, batches[_WARM_ROLLOUTS:]

    def baseline(_: Tensor) -> None:
        seqgan.token_values(plain, plain_discriminator, vectors, captions, part)

    totals = race(ours, baseline, batches[:_WARM_ROLLOUTS], timed)
    own = totals["seconds"] / len(timed)
    theirs = totals["baseline_seconds"] / len(timed) * _COMPLETIONS / part
    figures = {"ratio": theirs / own, "seconds": own, "baseline_seconds": theirs, "tokens": length}
    return figures | _share(bench, size, ours, timed[:2], 2 * own)


def pretrain(bench: Bench, size: Size) -> Figures:
    """One likelihood epoch, in batches of 32 images with all their captions."""
    trainer, plain = bench.trainer(bench.generator(size), size, 1e-3), bench.generator(size)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-3)

    def ours(images: Tensor) -> None:
        bench.likelihood_step(trainer, images)

    def baseline(images: Tensor) -> None:
        captions = bench.corpus.all_captions(images).captions.to(bench.device)
        loss = captioning.likelihood_loss(plain, bench.features[images].vectors, captions)
        captioning.update(plain, optimizer, loss)

    return _race(bench, size, ours, baseline, 32, None if size.whole else 8)


def policy_step(bench: Bench, size: Size) -> Figures:
    """Updates on 32 images x 5 samples, paid by CIDEr-D.

    `reward_share` is the part of rlcap's time that the host spends on the reward.
    """
    trainer, plain = bench.trainer(bench.generator(size), size, 1e-4), bench.generator(size)
    sampler = RolloutSampler(freeze(bench.generator(size), bench.device, bench.dtype(size)))
    optimizer = torch.optim.Adam(plain.parameters(), 1e-4)
    tokens, starts, firsts = bench.dataset.training_tokens()
    cider, reward_seconds = cider_for(bench.device, CiderReward(tokens, starts, firsts)), []
    ended = [[*caption.tolist(), END] for caption in np.split(tokens, starts[1:-1])]
    plain_cider = DictionaryCider([ended[a:b] for a, b in itertools.pairwise(firsts)])

    def ours(images: Tensor) -> None:
        features, reward = bench.features[images], cider_reward(cider, images.numpy())
        sampler.generator.load_weights(trainer.weights)
        keys = fold_in(trainer.updates, images).to(bench.device)
        sampled = sampler.roll_out(features, weighted_sum([(1, reward)]), keys, _SAMPLES)
        started, rewards = time.perf_counter(), sampled.rewards()
        reward_seconds.append(time.perf_counter() - started)
        weights = advantages("leave_one_out", sampled, rewards, 0)
        samples = Samples(sampled.captions.cpu(), sampled.log_probs.cpu(), weights.cpu())
        trainer.update(features, make_train_batch(None, samples))

    def baseline(images: Tensor) -> None:
        vectors = bench.features[images].vectors
        loss = captioning.policy_loss(plain, vectors, images.tolist(), plain_cider, _SAMPLES)
        captioning.update(plain, optimizer, loss)

    steps = 30 if size.whole else 6
    figures = _race(bench, size, ours, baseline, 32, steps)
    first = _warm_up(size)
    return figures | {
        "reward_share": sum(reward_seconds[first : first + steps]) / figures["seconds"]
    }


def reward(bench: Bench, size: Size) -> Figures:
    """`ratio` is the time of a policy step over that of its CIDEr-D reward."""
    share = policy_step(bench, Size(size.words, size.scale, size.precision))["reward_share"]
    return {"ratio": 1 / share, "reward_share": share}


def beam(bench: Bench, size: Size) -> Figures:
    """1,000 images with a beam of 3, in batches of 250."""
    plain = bench.generator(size).eval()
    generator = freeze(bench.generator(size), bench.device, bench.dtype(size))
    decoder = Decoder(generator, None, generator.tokenizer, DecodingOptions(beam=_BEAM))

    def ours(images: Tensor) -> None:
        decoder.ranked_tokens(bench.features[images])

    def baseline(images: Tensor) -> None:
        captioning.beam_search(plain, bench.features[images].vectors, _BEAM)

    return _race(bench, size, ours, baseline, 250, 4 if size.whole else 1, warm_up=2)


def consensus(bench: Bench, size: Size) -> Figures:
    """The LSTM's default decoding, with the default D. `cost` is its time over that of beam 3."""
    generator = freeze(bench.generator(size), bench.device, bench.dtype(size))
    sizes = Config().discriminator.model_dump(
        include={"embedding", "filters", "dropout", "sees_image"}
    )
    discriminator = Discriminator(len(generator.tokenizer), bench.dataset.vectors.shape[1], **sizes)
    networks = generator, freeze(discriminator, bench.device, bench.dtype(size))

    def decoding(method: str) -> Work:
        options = DecodingOptions(**Config().decoding.model_dump() | {"method": method})
        decoder = Decoder(*networks, generator.tokenizer, options)
        return lambda images: decoder.caption_stored(bench.features, images.numpy())

    sides = decoding("consensus"), decoding("beam")
    figures = _race(bench, size, *sides, 250, 4 if size.whole else 1, warm_up=2)
    return {"cost": 1 / figures.pop("ratio"), **figures}


def _race(
    bench: Bench,
    size: Size,
    ours: Work,
    baseline: Work,
    images: int,
    batches: int | None,
    warm_up: int | None = None,
) -> Figures:
    timed = bench.batches(int(images * size.scale), batches)
    first = bench.batches(int(images * size.scale), warm_up or _warm_up(size), "warm-up")
    figures = race(ours, baseline, first, timed)
    sample = timed[:4]
    elapsed = figures["seconds"] * len(sample) / len(timed)
    return figures | {"batches": len(timed)} | _share(bench, size, ours, sample, elapsed)


def _warm_up(size: Size) -> int:
    return _WARM_UP if size.whole else _WARM_UP // 3


def _share(
    bench: Bench, size: Size, work: Work, items: Sequence[Tensor], elapsed: float
) -> Figures:
    if not size.whole:
        return {}
    flops = sum(count_flops(work, item) for item in items)
    return {"share_of_peak": share_of_peak(flops, elapsed, bench.device, bench.dtype(size))}
