"""A gain is called "more than noise" only if that survives the choice of the best epoch."""

import numpy as np
import pytest

from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.metrics.significance import after_choosing, paired_differences, paired_means
from rlcap.report.gallery import choose_gallery


def claim_rates(photos, epochs, gain=0.0, runs=600):
    """The share of runs whose best epoch is said to gain: with, and without, the allowance."""
    rng, claims = np.random.default_rng(0), []
    for _ in range(runs):
        before = rng.exponential(size=photos)  # skewed, as CIDEr is
        changed = rng.random((epochs, photos)) < 0.6
        after = np.where(changed, rng.exponential(size=changed.shape), before) + gain
        test = paired_means(after[after.mean(axis=1).argmax()], before)
        claims.append([after_choosing(test, count)["interval"][0] > 0 for count in (epochs, 1)])
    return np.mean(claims, axis=0)


@pytest.mark.parametrize(("photos", "epochs"), [(30, 8), (250, 8), (250, 100)])
def test_false_claims_stay_within_the_stated_rate(photos, epochs):
    allowed_for, plain = claim_rates(photos, epochs)
    assert allowed_for <= 0.05 < plain


def test_a_real_gain_is_still_found():
    assert claim_rates(250, 8, gain=0.25, runs=100)[0] > 0.9


def test_the_best_of_equal_trials_rarely_leads_any_other():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(400):
        trials = sorted(rng.exponential(size=(20, 100)), key=np.mean)
        lead = after_choosing(paired_means(trials[-1], trials[0]), 20, both_chosen=True)
        claims += lead["interval"][0] > 0
    assert claims / 400 <= 0.05


@pytest.fixture(scope="module")
def captions():
    rng = np.random.default_rng(0)
    texts = [" ".join(map(str, rng.choice(list("abcde"), rng.integers(5, 10)))) for _ in range(800)]
    return Scorer([texts[i : i + 2] for i in range(0, 400, 2)]), texts[400:600], texts[600:]


def test_the_standard_error_is_that_of_random_swaps(captions):
    scorer, *systems = captions
    ours, theirs = (scorer.measure(each).statistics for each in systems)
    swapped = np.random.default_rng(0).integers(2, size=(4000, len(ours))) @ (ours - theirs)
    differences = metrics_of(ours.sum(0) - swapped) - metrics_of(theirs.sum(0) + swapped)
    tests = paired_differences(ours, theirs)
    errors = [tests[name]["standard_error"] for name in METRICS]
    assert errors == pytest.approx(differences.std(axis=0), rel=0.1)
    assert tests["CIDEr"] == pytest.approx(paired_means(ours[:, -2], theirs[:, -2]))


def test_the_gain_is_stored_with_its_candidates_and_covers_the_objective(captions):
    scorer, before, after = captions
    photos, objective = [{}] * 200, ([1.0] * 200, [1.5] * 200)
    plain = choose_gallery(scorer, photos, before, after)["gain"]
    chosen = choose_gallery(scorer, photos, before, after, 10, objective)["gain"]
    widths = [np.ptp(gain["CIDEr"]["interval"]) for gain in (plain, chosen)]
    assert widths[1] / widths[0] == pytest.approx(2.807 / 1.960, rel=1e-3)
    assert (chosen["objective"]["difference"], chosen["objective"]["candidates"]) == (0.5, 10)
    same = choose_gallery(scorer, photos, before, before, 10)["gain"]["Bleu_4"]
    assert (same["interval"], same["p_value"]) == ([0, 0], 1)
