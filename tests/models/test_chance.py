import torch

from rlcap.models.chance import draw, fold


def test_fold_is_splitmix64():
    def plain(state, number):
        mixed = (state + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        return mixed ^ mixed >> 31

    for key in (0, 1234567, 2**63 - 1, -5):
        folded = fold(key, torch.arange(20)).tolist()
        assert [value % 2**64 for value in folded] == [plain(key, number) for number in range(20)]


def test_draws_follow_each_rows_softmax_across_blocks():
    torch.manual_seed(0)
    logits, draws = torch.randn(2, 150), 200_000
    logits[0, 64:128] = logits[1, :3] = -torch.inf
    rows = torch.arange(2).repeat(draws)
    words = draw(logits, rows, fold(7, torch.arange(len(rows))))
    for row, chances in enumerate(logits.softmax(dim=1)):
        seen, expected = words[rows == row].bincount(minlength=150), draws * chances
        assert ((seen - expected).abs() <= 4.5 * expected.sqrt()).all()


def test_the_extreme_random_numbers_never_pick_a_forbidden_word():
    logits = torch.full((1, 200), -torch.inf)
    logits[0, [70, 75, 130]] = 0
    assert draw(logits, torch.tensor([0, 0]), torch.tensor([0, -1])).tolist() == [70, 130]
