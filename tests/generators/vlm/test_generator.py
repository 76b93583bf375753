"""The shared-prefix generator against transformers and peft, on one whole sequence at a time."""

import shutil

import numpy as np
import peft
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlcap import UserError
from rlcap.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from rlcap.generators.building import build_generator
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel, SavedNetwork
from rlcap.generators.vlm import fused, layers, padded, verification
from rlcap.generators.vlm.architecture import vlm_architecture
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features
from rlcap.models.tokens import pad_captions, token_mask
from rlcap.models.vlm import loading
from rlcap.models.vlm.encoder import VLMEncoder
from rlcap.models.vlm.files import pin
from rlcap.models.vlm.inputs import load_inputs
from rlcap.models.vlm.loading import load_model
from rlcap.models.weights import as_safetensors
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import make_train_batch
from rlcap.rl.rollouts import RolloutSampler
from rlcap.runtime.rng import fold_in
from rlcap.storage.folder import Folder
from rlcap.training.generator_trainer import GeneratorTrainer
from tests.tiny_vlms import FAMILIES, save_tiny_vlm

CPU, PROMPT, LENGTH = torch.device("cpu"), "What is it?", 8
NO_WORDS = Vocabulary(SPECIAL_WORDS, "word")
PHOTOS = [np.random.default_rng(n).integers(256, size=(40, 30 + 20 * n, 3)) for n in range(3)]
# Captions of an image that share a prefix, that repeat, that are empty and that fill the limit.
TEXTS = ["A red star.", "A red circle above a small blue square on the left", "There is"]
TEXTS += ["", "A big", "A big", "below", "A large green cross.", "A"]


class Pair:
    """rlcap's generator with random adapters, and the same as peft loads it from a model folder."""

    def __init__(self, base, folder):
        architecture = vlm_architecture(base, PROMPT, 2, LENGTH)
        torch.manual_seed(0)
        self.ours, self.inputs = build_generator(architecture, NO_WORDS), load_inputs(base)
        for weights in self.ours.trainable().values():
            weights.data.normal_(std=0.1)
        network = SavedNetwork(as_safetensors(self.ours.trainable(), {}), architecture)
        SavedModel(network, None, NO_WORDS, str(base), DecodingOptions(), {}).save(
            Folder.at(folder)
        )
        model = load_model(base, torch.float32)
        self.theirs = peft.PeftModel.from_pretrained(model, folder, is_trainable=True)
        encoder = VLMEncoder(base, CPU, "float32")
        self.features = encoder(torch.from_numpy(np.stack([*map(encoder.load, PHOTOS)])))
        self.tokenizer, self.rows = self.ours.tokenizer, model.get_output_embeddings().out_features
        self.banned = [*self.tokenizer.banned_model_ids, *range(len(self.tokenizer), self.rows)]
        self.captions = pad_captions(self.tokenizer.encode(TEXTS), LENGTH).view(3, 3, LENGTH)

    def plain_log_probs(self, image, caption):
        """From the photo's pixels, through the model's own `forward`."""
        ids = torch.tensor(self.tokenizer.swap_end_id(caption[token_mask(caption)].tolist()))
        example = verification.with_answer(self.inputs.for_photo(PROMPT, PHOTOS[image]), ids)
        logits = self.theirs(**example).logits[0, -len(ids) - 1 : -1]
        logits = logits.index_fill(1, torch.tensor(self.banned), -torch.inf)
        picked = logits.log_softmax(dim=1).gather(1, ids[:, None])[:, 0]
        return torch.nn.functional.pad(picked, (0, LENGTH - len(ids)))

    def favour_the_end(self, amount):
        """A random model would hardly ever end a caption."""
        self.ours._banned[self.tokenizer.model_end_id] += amount
        return {(self.tokenizer.model_end_id,): float(amount)}


@pytest.fixture(params=FAMILIES)
def pair(request, tiny_vlm, tmp_path):
    return Pair(tiny_vlm(request.param), tmp_path)


@pytest.fixture
def one_pair(tiny_vlm, tmp_path):
    return Pair(tiny_vlm(), tmp_path)


@pytest.mark.usefixtures("layout")
def test_packed_captions_have_the_log_probs_and_gradients_of_unpacked_ones(pair):
    config = pair.inputs.config
    assert (config.model_type, config.get_text_config().model_type) in (
        verification.TESTED_ARCHITECTURES
    )
    kinds = {type(each) for each in pair.ours.modules() if each.state_dict()}
    assert {layers.GatedMLP, layers.LoRALinear, layers.RMSNorm, layers.OnlyNeededRows} <= kinds
    plain = torch.stack(
        [torch.stack([pair.plain_log_probs(i, c) for c in pair.captions[i]]) for i in range(3)]
    )
    packed = pair.ours.log_probs(pair.features, pair.captions).likelihood
    torch.testing.assert_close(packed, plain, atol=0.02, rtol=0)  # image tokens are 16 bits
    assert (plain[0, 0, 0] - plain[1, 1, 0]).abs() > 0.04  # the same word, for two photos

    weights = torch.rand(plain.shape)
    adapters = [each for each in pair.theirs.parameters() if each.requires_grad]
    ours, theirs = (
        torch.cat([each.flatten() for each in torch.autograd.grad((weights * y).sum(), x)])
        for y, x in ((packed, [*pair.ours.trainable().values()]), (plain, adapters))
    )
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("beam", [1, 3])
def test_beam_search_gives_the_captions_of_generate(pair, beam):
    options, end = DecodingOptions(beam=beam), pair.tokenizer.model_end_id
    pair.ours.max_length, bias, expected = 30, pair.favour_the_end(4), []

    def as_in_rlcap(ids, scores):
        scores[:, pair.banned], scores[:, end] = -torch.inf, scores[:, end] + bias[end,]
        scores = scores.log_softmax(dim=1)
        if ids.shape[1] == start:
            scores[:, end] = -torch.inf
        return scores

    for photo in PHOTOS:
        start = (example := pair.inputs.for_photo(PROMPT, photo))["input_ids"].shape[1]
        search = {"num_beams": beam, "length_penalty": 0.0} if beam > 1 else {}
        ids = pair.theirs.generate(
            **example, **search, max_new_tokens=30, logits_processor=[as_in_rlcap]
        )
        expected.append(pair.tokenizer.swap_end_id(ids[0, start:].tolist()))
    for finish in (lambda: None, pair.ours.requires_grad_(False).fix_weights):
        finish()
        found = Decoder(pair.ours, None, NO_WORDS, options).ranked_tokens(pair.features)
        assert [rows[0][: len(ids)] for rows, ids in zip(found, expected, strict=True)] == expected
    assert not any(each.numel() for each in pair.ours.trainable().values())
    assert max(map(len, expected)) > 2


@pytest.mark.usefixtures("layout")
def test_steps_from_a_selection_match_teacher_forcing(one_pair, monkeypatch):
    monkeypatch.setattr(padded, "_FIRST_STEPS", 1)  # so that the cache has to grow
    monkeypatch.setattr(padded, "_ALIGNMENT", 1)
    generator, captions = one_pair.ours, one_pair.captions
    expected = generator.log_probs(one_pair.features, captions).policy
    selected, columns = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 1, 0, 0, 2])
    step = generator.select(generator.prefill(one_pair.features), selected)
    rows, order = torch.arange(6) // 2, torch.arange(6) ^ 1  # rows change places, as in a beam
    images = selected[rows]
    for position in range(LENGTH):
        tokens = captions[images, columns, position]
        found = step.logits.log_softmax(dim=1)[rows, tokens]
        counted = token_mask(captions)[images, columns, position]
        torch.testing.assert_close(found * counted, expected[images, columns, position].detach())
        step = generator.step(step.cache, rows[order], tokens[order], rows_per_image=2)
        rows, columns = torch.arange(6), columns[order]


@torch.no_grad()
def test_fused_layers_follow_adapters_that_are_loaded_later(one_pair):
    generator = one_pair.ours.requires_grad_(False)
    expected = generator.log_probs(one_pair.features, one_pair.captions)
    adapters = {name: each.clone() for name, each in generator.trainable().items()}
    generator.load_weights({name: -2 * each for name, each in adapters.items()})
    fused.fuse_layers(generator.backbone.language_model)
    assert any(isinstance(each, fused.FusedLayer) for each in generator.modules())
    generator.load_weights(adapters)
    torch.testing.assert_close(generator.log_probs(one_pair.features, one_pair.captions), expected)


@pytest.mark.usefixtures("layout")
def test_monte_carlo_completions_follow_their_own_image_and_prefix(one_pair):
    one_pair.favour_the_end(4)
    sampler, keys = RolloutSampler(one_pair.ours), fold_in(0, torch.arange(3))

    def reward(images, captions):
        return 1000.0 * images + captions[:, 0]

    rollouts = sampler.roll_out(one_pair.features, reward, keys, 2)
    assert len(rollouts.captions[..., 0].unique()) > 2
    expected = rollouts.rewards()[..., None].expand(-1, -1, LENGTH)
    torch.testing.assert_close(rollouts.prefix_values(3), expected)


@pytest.mark.usefixtures("two_threads")
def test_accumulated_and_simultaneous_gradients_are_those_of_the_whole_batch(one_pair):
    batch = make_train_batch(HumanCaptions(one_pair.captions, torch.ones(3, 3).bool()), None)
    results = []
    for micro_batch in (3, None, 1, 2):
        trainer = GeneratorTrainer(one_pair.ours, torch.float32, 1, 0, 0, micro_batch)
        loss = trainer.update(one_pair.features, batch, torch.arange(3))
        results.append((loss, [each.grad.clone() for each in trainer.weights.values()]))
    torch.testing.assert_close(results[1:], results[:1] * 3)
    assert all("lora_" in name for name in trainer.get_state()["generator"])


def test_bfloat16_training_and_decoding_stay_close_to_float32(one_pair, tiny_vlm):
    half = build_generator(
        vlm_architecture(tiny_vlm(), PROMPT, 2, LENGTH), NO_WORDS, torch.bfloat16
    )
    half.load_weights(one_pair.ours.trainable())
    batch = make_train_batch(HumanCaptions(one_pair.captions, torch.ones(3, 3).bool()), None)
    losses = [
        GeneratorTrainer(generator, dtype, 1, 0, 0).update(
            one_pair.features, batch, torch.arange(3)
        )
        for generator, dtype in ((half, torch.bfloat16), (one_pair.ours, torch.float32))
    ]
    torch.testing.assert_close(*losses, atol=0, rtol=0.02)
    gradients = (
        torch.cat([each.grad.flatten() for each in generator.trainable().values()])
        for generator in (half, one_pair.ours)
    )
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99
    first, second = (
        each.step(each.prefill(one_pair.features).cache, None, torch.tensor([5, 6, 7]), 1).logits
        for each in (half.bfloat16(), one_pair.ours)
    )
    assert (first.softmax(dim=1) - second.softmax(dim=1)).abs().max() < 0.03


class NothingFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        assert not any(each.is_cpu and each.dim() for each in tensors), operation
        assert operation != torch.ops.aten.lift_fresh.default  # as in `torch.tensor`
        return operation(*args, **kwargs or {})


def test_no_pass_that_becomes_a_cuda_graph_moves_data_to_or_from_the_host(pair):
    """A graph could not record that. On torch's meta device, reading a tensor's values raises."""
    generator, tokens = pair.ours, torch.zeros(6, dtype=torch.int64, device="meta")
    features, captions = Features(*(x.to("meta") for x in pair.features)), pair.captions.to("meta")
    cache = generator._padded.prefill(pair.features.grids)[1]
    cache = cache._replace(entries=cache.entries.to("meta"), visible=cache.visible.to("meta"))
    generator.to("meta")._padded = padded.PaddedLayout(generator.backbone)
    with NothingFromTheHost():
        if generator.graphs_training:
            loss = sum(generator.log_probs(features, captions, temperature=0.7)).sum()
            assert torch.autograd.grad(loss, [p for p in generator.parameters() if p.requires_grad])
        for finish in (lambda: None, generator.requires_grad_(False).stop_training):
            finish()
            if generator.graphs_training:
                assert len(generator.prefill(features).logits) == 3
            assert len(generator.step(cache, tokens, tokens, rows_per_image=2).logits) == 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_trains_samples_and_decodes_as_the_cpu_does(tiny_vlm, tmp_path, family):
    """The third time, each pass is replayed as a CUDA graph, with new inputs and weights."""

    def results(device):
        pair, found = Pair(tiny_vlm(family), tmp_path / device), []
        pair.favour_the_end(3)
        generator, sampler = pair.ours.to(device), RolloutSampler(pair.ours, 0.7)
        trainer = GeneratorTrainer(generator, torch.float32, 1, 1e-3, 0)
        batch = make_train_batch(HumanCaptions(pair.captions, torch.ones(3, 3).bool()), None)
        turns = [Features(*(x.roll(n, 0).to(device) for x in pair.features)) for n in range(4)]
        for features in turns:
            found.append(trainer.update(features, batch, torch.arange(3)).cpu())
            rollouts = sampler.roll_out(features, None, torch.arange(3, device=device), 2)
            with torch.no_grad():
                taught = generator.log_probs(features, rollouts.captions, temperature=0.7).policy
            found += [each.cpu() for each in (rollouts.captions, rollouts.log_probs, taught)]
        generator.requires_grad_(False).fix_weights()
        decoder = Decoder(generator, None, NO_WORDS, DecodingOptions())
        return found + [torch.tensor(decoder.ranked_tokens(features)) for features in turns]

    torch.testing.assert_close(results("cuda"), results("cpu"), atol=0.01, rtol=0)


@pytest.mark.parametrize("method", ["beam", "sample", "consensus"])
def test_length_limits_count_words_and_not_tokens(one_pair, method):
    one_pair.favour_the_end(6)
    options = DecodingOptions(method, min_length=2, max_length=3, count=4)
    one_pair.ours.max_length = 100
    found = Decoder(one_pair.ours, None, NO_WORDS, options).ranked_tokens(one_pair.features)
    rows = [row for candidates in found for row in candidates]
    starts = one_pair.tokenizer.word_starts("word")
    assert {1 + sum(starts[token] for token in row[1:]) for row in rows} <= {2, 3}
    assert max(row.index(END) for row in rows) > 3


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llava-mistral", {}, None),
        ("llava-mistral", {"sliding_window": 4}, "attends over only 4 tokens"),
        ("llava-phi3", {}, None),
        ("llava-gpt_neox", {}, "cannot run"),
    ],
)
def test_an_untested_architecture_is_checked_when_it_is_loaded(tmp_path, family, changes, message):
    base = pin(BaseModelId(str(save_tiny_vlm(tmp_path, family, **changes))))
    architecture = vlm_architecture(base, None, 1, LENGTH)
    if message:
        with pytest.raises(UserError, match=message):
            build_generator(architecture, NO_WORDS)
    else:
        assert build_generator(architecture, NO_WORDS).trainable()


def test_an_architecture_that_computes_something_else_is_refused(tmp_path, monkeypatch):
    base = pin(BaseModelId(str(save_tiny_vlm(tmp_path, "llava-mistral", seed=1))))
    logits = verification.VLMGenerator._logits
    monkeypatch.setattr(verification.VLMGenerator, "_logits", lambda *given: 1.1 * logits(*given))
    with pytest.raises(UserError, match="log-probabilities differ"):
        verification.check_architecture(base)


@pytest.mark.parametrize("family", FAMILIES)
def test_converting_only_the_part_in_use_changes_no_result(tiny_vlm, family, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_vlm(family).name, tmp_path / "base")
    load_model(tiny_vlm(family), torch.bfloat16).save_pretrained(folder)
    base = pin(BaseModelId(str(folder)))
    assert loading.load_part(base, torch.float32, language=True).dtype == torch.bfloat16
    in_parts = Pair(base, tmp_path / "parts")
    monkeypatch.setattr(loading, "_stored_formats", lambda base: {"F32"})
    results = [
        (each.features, each.ours.log_probs(each.features, each.captions))
        for each in (in_parts, Pair(base, tmp_path / "whole"))
    ]
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)
