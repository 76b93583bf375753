from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary, vocabulary_size


def test_the_cut_off_is_five_unless_that_leaves_too_much_unknown():
    assert vocabulary_size([500, 5, 4, 1]) == 2 + 2
    assert vocabulary_size([30, 5, 4, 3, 1]) == 2 + 4
    assert vocabulary_size([2, 1, 1, 1]) == 2 + 4
    assert vocabulary_size([30, 5, 4, 3, 1], min_count=5) == 2 + 2


def test_decoding_stops_at_the_end_token_and_restores_clitics():
    vocabulary = Vocabulary([*SPECIAL_WORDS, "it", "ca", "n't"], "word")
    assert vocabulary.decode([[2, 3, 4, 0, 2], [2, 2]]) == ["it can't", "it it"]
