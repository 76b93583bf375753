import pytest

import rlcap
from rlcap.api.recipes import load_with_recipe
from rlcap.config.files import dump_config, load_config
from rlcap.training.context import RunContext
from rlcap.training.forecast import trial_memory


@pytest.mark.parametrize(
    ("config", "overrides", "kind"),
    [
        (None, {}, "vlm"),
        ({"seed": 1}, {"generator.max_length": 50}, "vlm"),
        (None, {"generator.kind": "lstm"}, "lstm"),
        ({"generator": {"hidden": 64}}, {}, "lstm"),
        ({"search.space": {"generator.layers": [1, 2]}}, {}, "lstm"),
        *((name, {}, "lstm") for name in ("quick", "flickr8k", "coco", "paper")),
    ],
)
def test_image_tokens_get_the_pretrained_recipe_unless_the_lstm_is_chosen(
    token_data, config, overrides, kind
):
    settings = load_with_recipe(config, overrides, token_data, {})
    assert settings.generator.kind == kind
    assert (settings.pretraining == load_config("vlm").pretraining) == (kind == "vlm")


def test_with_no_config_a_search_gets_the_space_of_its_dataset(token_data, scene_data):
    for data, name in ((token_data, "vlm"), (scene_data, "flickr8k")):
        settings, named = load_with_recipe(None, {}, data, {}), load_config(name)
        assert (settings.search, settings.generator) == (named.search, named.generator)
    own = load_with_recipe(None, {"search.space": {"seed": [1, 2]}}, token_data, {}).search
    assert (own.space, own.trials) == ({"seed": [1, 2]}, None)


def test_a_source_gets_the_encoder_of_its_generator_or_of_the_resumed_run():
    def encoder(config, resumed):
        return load_with_recipe(config, {"data.source": "photos"}, None, resumed).data.encoder

    assert [encoder(config, {}) for config in (None, "quick", "paper")] == [
        "smolvlm",
        "dinov2",
        "vgg16",
    ]
    assert encoder(None, {"data.encoder": "dinov2", "generator.kind": "lstm"}) == "dinov2"


def test_a_saved_config_gives_the_same_settings(token_data, tmp_path):
    settings = load_with_recipe(None, {"data.path": str(token_data)}, None, {})
    (tmp_path / "best.yaml").write_text(dump_config(settings))
    assert load_with_recipe(tmp_path / "best.yaml", {}, None, {}) == settings


def test_a_trial_reserves_more_memory_for_a_pretrained_generator(token_data, tiny_vlm):
    vlm, lstm = (load_with_recipe(name, {}, token_data, {}) for name in (None, "quick"))
    assert trial_memory(vlm, str(tiny_vlm())) > trial_memory(lstm, str(tiny_vlm()))


def test_settings_that_cannot_work_are_refused_before_training(token_data, scene_data):
    for data, overrides, message in [
        (scene_data, {"generator.prompt": "Describe it."}, "--encoder smolvlm"),
        (token_data, {"generator.prompt": "<image> What is it?"}, "a special token"),
    ]:
        settings = load_with_recipe(None, {"data.path": str(data), **overrides}, None, {})
        with pytest.raises(rlcap.UserError, match=message):
            RunContext(settings).checked()
