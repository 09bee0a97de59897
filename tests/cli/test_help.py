import re

import pytest

from pushgrasp.cli.main import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_has_help(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert f"pushgrasp {command}" in text
    assert "default: True" not in text
    for entry in re.split(r"\n│ (?=--)", text)[1:]:
        description = re.sub(r"\(default: .*?\)|\(required\)|[{\[].*?[}\]]", "", entry.split("╰")[0])
        assert re.search(r"[a-z]{2,} [a-z-]+", description.partition(" ")[2], re.I), entry
