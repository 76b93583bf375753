from rlcap.report.events import _contact_sheet


def test_accented_letters_are_drawn_and_not_replaced_by_one_box():
    letters = "éñüłệжω\U0010fffd"  # no font has the last
    sheets = {_contact_sheet(["gone.png"], [letter]).SerializeToString() for letter in letters}
    assert len(sheets) == len(letters)
