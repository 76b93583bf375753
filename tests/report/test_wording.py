import pytest

from rlcap.report.wording import findings


@pytest.mark.parametrize(
    ("low", "conclusion"), [(0.01, "more than noise"), (-0.01, "within noise")]
)
def test_a_lead_counts_only_if_its_interval_is_above_zero(low, conclusion):
    lead = {"difference": 0.03, "interval": [low, 0.05]}
    second = {"trial": 2, "status": "done", "score": 1, "seconds_alone": 25, "lead": lead}
    first, *cheaper = findings({"trial": 1, "trials": [{"seconds_alone": 100}, second]})
    assert first.endswith(f"{conclusion}.")
    assert ["25% of its training time" in each for each in cheaper] == [True] * (low < 0)
