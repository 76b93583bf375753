import pytest
import torch

from rlcap.generators.softmax import gather_log_probs, sample_tokens, top_tokens, uniform_pairs
from rlcap.runtime.rng import fold_in


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_samples_follow_each_rows_softmax_across_blocks(dtype):
    torch.manual_seed(0)
    logits, draws = torch.randn(2, 192).to(dtype), 200_000
    logits[0, 64:128] = logits[1, :3] = -torch.inf
    rows = torch.arange(2).repeat(draws)
    words, _ = sample_tokens(logits, rows, uniform_pairs(fold_in(7, torch.arange(len(rows)))))
    for row, probs in enumerate(logits.float().softmax(dim=1)):
        seen, expected = words[rows == row].bincount(minlength=192), draws * probs
        assert ((seen - expected).abs() <= 4.5 * expected.sqrt()).all()


def test_the_extreme_random_numbers_never_pick_a_forbidden_word():
    logits = torch.full((1, 256), -torch.inf)
    logits[0, [70, 75, 130]] = 0
    extremes = uniform_pairs(torch.tensor([0, -1]))
    tokens, probs = sample_tokens(logits, torch.tensor([0, 0]), extremes)
    assert tokens.tolist() == [70, 130]
    torch.testing.assert_close(probs, torch.full((2,), 1 / 3))


@pytest.mark.parametrize("words", [64, 192, 1024])
@pytest.mark.parametrize("count", [1, 3, 70])
def test_top_tokens_matches_topk(words, count):
    scores = torch.randn(20, words, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(top_tokens(scores, count), tuple(scores.topk(min(count, words))))


def test_gathered_log_probs_and_their_gradient_match_log_softmax():
    torch.manual_seed(0)
    logits, weights = torch.randn(4, 9, requires_grad=True), torch.randn(30)
    rows, words = torch.randint(3, (30,)), torch.randint(9, (30,))
    ours, plain = (
        (picks, torch.autograd.grad(picks @ weights, logits))
        for picks in (gather_log_probs(logits + 0, rows, words), logits.log_softmax(1)[rows, words])
    )
    torch.testing.assert_close(ours, plain)
