import pytest
import torch
import torch.nn.functional as F
import transformers

from rlcap import UserError
from rlcap.data.scenes import Scene, Shape
from rlcap.data.store import image_embeddings
from rlcap.models.encoder import load_encoder
from rlcap.models.encoder_names import BaseModelId, encoder_name, image_text_model_name
from rlcap.models.siglip import SiglipTextEncoder
from rlcap.models.vlm.files import base_folder, pin
from rlcap.runtime.torch_internals import cpu_has_int8

CPU = torch.device("cpu")
SCENE = Scene(Shape("large", "red", "star"), Shape("large", "blue", "circle"), "row")
TEXTS = ["a red", "a blue blue", ""]


@pytest.fixture(scope="module")
def text_encoder(tiny_siglip):
    return SiglipTextEncoder(BaseModelId(str(tiny_siglip)), CPU, "float32")


@torch.no_grad()
def test_the_real_model_gives_transformers_own_match():
    base = pin(BaseModelId.parse(encoder_name("siglip2")))
    texts = ["A red star beside a blue circle.", "A dog runs on the beach."]
    encoder, photo = load_encoder("siglip2", CPU, "float32"), SCENE.draw()
    vectors, grids = encoder(torch.tensor(encoder.load(photo))[None])
    assert (vectors.shape, grids.shape) == ((1, 1536), (1, 36, 768))
    ours = (
        SiglipTextEncoder(base, CPU, "float32")(texts)
        @ F.normalize(image_embeddings(vectors).float())[0]
    )

    model = transformers.AutoModel.from_pretrained(base_folder(base))
    inputs = transformers.AutoProcessor.from_pretrained(base_folder(base))(
        text=[text.lower() for text in texts],
        images=photo,
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    theirs = model(**inputs)
    torch.testing.assert_close(ours, theirs.text_embeds @ theirs.image_embeds[0], atol=5e-3, rtol=0)
    assert ours[0] > ours[1] + 0.05


def test_the_default_precision_ranks_captions_as_float32_does():
    base = pin(BaseModelId.parse(encoder_name("siglip2")))
    encoder = load_encoder("siglip2", CPU)
    image = image_embeddings(encoder(torch.tensor(encoder.load(SCENE.draw()))[None]).vectors)
    texts = [*SCENE.captions(), "A red star.", "Two shapes.", "A dog runs on the beach.", ""]
    fast, exact = (SiglipTextEncoder(base, CPU, each)(texts) for each in ("auto", "float32"))
    assert (fast * exact).sum(dim=1).min() > 0.995
    matches = torch.stack([fast, exact]) @ F.normalize(image.float())[0]
    assert matches.corrcoef()[0, 1] > 0.995


@pytest.mark.skipif(not cpu_has_int8(), reason="needs AVX2")
def test_a_cpu_without_bfloat16_rounds_to_integers(text_encoder, tiny_siglip, monkeypatch):
    for module in ("models.towers", "runtime.devices"):
        monkeypatch.setattr(f"rlcap.{module}.cpu_has_bfloat16", lambda: False)
    encode = SiglipTextEncoder(BaseModelId(str(tiny_siglip)), CPU)
    assert 1e-4 < (encode(TEXTS) - text_encoder(TEXTS)).abs().max() < 0.03


def test_fused_layers_that_skip_unread_positions_give_the_same_result(tiny_siglip, monkeypatch):
    def embed(fused):
        monkeypatch.setattr("rlcap.models.towers.cpu_has_bfloat16", lambda: fused)
        return SiglipTextEncoder(BaseModelId(str(tiny_siglip)), CPU, "float32")(TEXTS)

    torch.testing.assert_close(embed(True), embed(False))


def test_many_texts_at_once_give_what_each_gives_alone(text_encoder):
    texts = ["a" + " red" * (n % 7) + " blue" * (n // 7) for n in range(40)]
    together = text_encoder(texts)
    assert not together.requires_grad
    torch.testing.assert_close(together, torch.cat([text_encoder([text]) for text in texts]))


def test_a_text_that_is_too_long_is_judged_whole(text_encoder):
    first, second = "a" + " red" * 14, " blue" * 4  # the first fills the model, with its end token
    whole, *parts = text_encoder([first + second, first, second])
    torch.testing.assert_close(whole, (16 * parts[0] + 5 * parts[1]) / 21)


def test_case_and_accents_do_not_matter_and_special_tokens_stay_text(text_encoder):
    composed, decomposed, end, empty = text_encoder(["Café", "cafe\u0301", "<pad>", ""])
    torch.testing.assert_close(composed, decomposed)
    assert end @ empty < 0.999


def test_another_kind_of_model_is_refused(tiny_vlm):
    with pytest.raises(UserError, match=r"image-text model \(its type is idefics3\)"):
        load_encoder(image_text_model_name(tiny_vlm().name), CPU)
