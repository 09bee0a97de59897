"""The names that `pushgrasp` exports are imported lazily, so only an access shows that they exist."""

import pushgrasp


def test_every_exported_name_resolves():
    assert [getattr(pushgrasp, name).__name__ for name in pushgrasp.__all__] == pushgrasp.__all__
