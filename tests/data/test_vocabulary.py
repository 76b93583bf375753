from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary, default_min_count


def test_the_cut_off_is_five_unless_that_leaves_too_much_unknown():
    assert default_min_count([500, 5, 4, 1]) == 5
    assert default_min_count([30, 5, 4, 3, 1]) == 3
    assert default_min_count([2, 1, 1, 1]) == 1


def test_decoding_stops_at_the_end_token_and_restores_clitics():
    vocabulary = Vocabulary([*SPECIAL_WORDS, "it", "ca", "n't"], "word")
    assert vocabulary.decode([[2, 3, 4, 0, 2], [2, 2]]) == ["it can't", "it it"]
