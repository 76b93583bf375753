import pytest

from rlcap.report.ranking import effects


def test_a_settings_effect_is_the_gap_between_its_values_means():
    rows = [("a", 1, 0.1), ("a", 2, 0.3), ("b", 3, 0.3), ("b", 4, 0.5), ("a", 5, 0.8), ("b", 6, 1)]
    trials = [{"settings": {"kind": k, "size": n}, "score": score} for k, n, score in rows]
    assert list(effects(trials).items()) == [
        ("size", pytest.approx(0.7)),
        ("kind", pytest.approx(0.2)),
    ]
