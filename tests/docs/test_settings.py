"""Hydra accepts each command in the manual, even those too slow to run here."""

import re
import shlex

import pytest
from hydra import compose, initialize_config_dir
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("conf/*.yaml"))]
COMMAND = re.compile(r"^ *(?:python|eform) (train|evaluate|label)(?:\.py)? (.+)", re.MULTILINE)
COMMANDS = [
    match for page in PAGES for match in COMMAND.findall(page.read_text().replace("\\\n", ""))
]


@pytest.mark.parametrize(("program", "arguments"), COMMANDS)
def test_every_setting_in_the_manual_exists(program, arguments):
    one_fold = re.sub(r"fold=(\d)[\d,]+", r"fold=\1", arguments)
    overrides = [word for word in shlex.split(one_fold, comments=True) if re.search("=|^~", word)]
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        config = compose(program, overrides, return_hydra_config=True)
    assert set(overrides) == {*config.hydra.overrides.task, *config.hydra.overrides.hydra}
