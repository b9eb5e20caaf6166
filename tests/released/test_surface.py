"""The public names may only grow."""

from released import surface


def test_no_public_name_is_lost():
    listed = {entry for entry in surface.listed() if surface.HAS_SERVER or not entry[0].startswith("server ")}
    assert sorted(listed - surface.present()) == []


def test_every_public_name_is_listed():
    new = sorted(surface.present() - surface.listed())
    assert not new, "if these are meant to stay for ever, run `python tests/released/surface.py`"
