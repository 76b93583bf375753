"""Networks so small that all their captions can be listed, and slow, plain ways to run them."""

import itertools

import torch

from rlcap.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import Features

WORDS, LENGTH, VECTOR, GRID = 5, 4, 6, (3, 4)
VOCABULARY = Vocabulary([*SPECIAL_WORDS, "red", "dog", "runs"], "word")


def small_generator(seed=0, heads=2, layers=1, word_match=True):
    torch.manual_seed(seed)
    sizes = {"embedding": 8, "hidden": 12, "layers": layers, "attention_heads": heads}
    sizes["word_match"] = word_match
    generator = LSTMGenerator(VOCABULARY, VECTOR, GRID, max_length=LENGTH, dropout=0.5, **sizes)
    with torch.no_grad():
        for weights in generator.parameters():
            weights.normal_(std=0.5)  # large enough that the image and the prefix matter
        if word_match:
            generator.word_match.words.normal_(std=0.5)
            generator.word_match.center.fill_(0.1)
            generator.word_match.spread.fill_(0.7)
    return generator.eval()


def small_discriminator(sees_image=True):
    torch.manual_seed(0)
    filters = {1: 3, 2: 4, 6: 5}
    return Discriminator(
        WORDS, VECTOR, embedding=4, filters=filters, dropout=0.5, sees_image=sees_image
    ).eval()


def random_features(images, seed=0):
    rng = torch.Generator().manual_seed(seed)
    shapes = (images, VECTOR), (images, *GRID)
    return Features(*(torch.randn(shape, generator=rng) for shape in shapes))


def padded(*captions, length=LENGTH):
    return torch.tensor([[*each, *[END] * (length - len(each))] for each in captions])


def plain_logits(generator, features, image, prefix):
    """The logits after one prefix, from nothing but the weights and torch's stock layers."""
    picture = generator.image(features.vectors[image]).tanh()
    hidden, cell = generator.start(picture).tanh().view(2, generator.lstm.num_layers, -1)
    scale = generator.embedding.embedding_dim**0.5 / 2
    inputs = scale * generator.embedding(torch.tensor([END, *prefix])) + picture
    if match := generator.word_match:
        photo = features.vectors[image, : VECTOR // 2]
        matches = match.words @ (photo / photo.norm() - match.center) / match.spread
        best_words = (2 * matches).softmax(dim=0) @ generator.embedding.weight
        inputs = inputs + match.summary(scale * best_words)
    output = generator.lstm(inputs, (hidden, cell))[0][-1]
    summary = generator.readout(output)
    if attention := generator.attention:
        cells = torch.nn.functional.gelu(attention.cell(features.grids[image]) + attention.place)
        query, keys, values = (
            each.unflatten(1, (attention.heads, -1)).transpose(0, 1)
            for each in (attention.query(output)[None], *attention.key_value(cells).chunk(2, dim=1))
        )
        read = torch.nn.functional.scaled_dot_product_attention(query, keys, values)
        summary = summary + read.flatten()
    logits = generator.embedding.weight @ summary + generator.word_bias
    if match:
        terms = torch.stack([matches, matches.clamp(min=0) ** 2 / 4], dim=1)
        bonuses = (terms * (match.shared + 0.3 * match.own)).sum(dim=1)
        logits = logits + 2 * match.gate(output).sigmoid() * bonuses
    return logits


def plain_policy(generator, features, image, prefix):
    """The log-probability of each next token."""
    logits = plain_logits(generator, features, image, prefix)
    return logits.index_fill(0, torch.tensor(UNKNOWN), -torch.inf).log_softmax(dim=0)


@torch.no_grad()
def every_caption(generator, features, image, prefix=()):
    """The probability of every way to finish a prefix."""
    if END in prefix or len(prefix) == LENGTH:
        return {prefix: 1.0}
    policy = plain_policy(generator, features, image, prefix).exp().tolist()
    return {
        caption: policy[token] * prob
        for token in range(WORDS)
        if token != UNKNOWN
        for caption, prob in every_caption(generator, features, image, (*prefix, token)).items()
    }


def unpadded(row):
    """A row's words, and its end token if it has one."""
    words = tuple(itertools.takewhile(lambda token: token != END, row.tolist()))
    return words if len(words) == len(row) else (*words, END)
