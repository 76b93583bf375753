import torch

from rlcap.runtime.rng import fold_in


def test_fold_in_is_splitmix64():
    def plain(state, number):
        mixed = (state + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        return mixed ^ mixed >> 31

    for key in (0, 1234567, 2**63 - 1, -5):
        folded = fold_in(key, torch.arange(20)).tolist()
        assert [value % 2**64 for value in folded] == [plain(key, number) for number in range(20)]
