import numpy as np
import pytest

from rlcap.metrics.significance import compare, intervals


def statistics(ciders):
    """Per-image statistics that differ only in CIDEr."""
    table = np.ones((len(ciders), 12))
    table[:, -2] = ciders
    return table


@pytest.mark.parametrize("images", [400, 12_345])
def test_the_interval_of_a_mean_matches_the_normal_approximation(images):
    # Sorted, as the worst case for resampling in pools.
    ciders = np.sort(np.random.default_rng(1).exponential(size=images))
    low, high = intervals(statistics(ciders), 2000)["CIDEr"]
    margin = 1.96 * ciders.std() / np.sqrt(images)
    assert (low, high) == pytest.approx(ciders.mean() + np.array([-margin, margin]), abs=margin / 8)


def test_the_paired_test_detects_a_gain_much_smaller_than_the_intervals():
    rng = np.random.default_rng(1)
    baseline = rng.exponential(size=300)
    system = baseline + rng.normal(0.01, 0.01, size=300)
    cider = compare(statistics(system), statistics(baseline), 999)["CIDEr"]
    assert cider["baseline"] == pytest.approx(baseline.mean())
    assert cider["difference"] == pytest.approx((system - baseline).mean())
    assert cider["interval"] == pytest.approx([0.009, 0.011], abs=0.001)
    assert cider["p_value"] == 0.001


def test_wins_on_three_images_have_the_p_value_of_three_coin_tosses():
    cider = compare(statistics([2, 3, 4]), statistics([1, 1, 1]), 2000)["CIDEr"]
    assert cider["p_value"] == pytest.approx(2 / 8, abs=0.03)


def test_a_system_does_not_differ_from_itself():
    same = statistics([0.1, 0.7, 2.3])
    for metric in compare(same, same, 100).values():
        assert (metric["difference"], metric["interval"], metric["p_value"]) == (0, [0, 0], 1)
