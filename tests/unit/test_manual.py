"""The manual's commands, run as they are written. Only the size of the training is cut down."""

import importlib
import re
from operator import attrgetter

from support import ROOT


def test_the_settings_page_is_up_to_date():
    from scripts.write_settings_page import PAGE, page

    assert PAGE.read_text() == page(), "run scripts/write_settings_page.py"


def test_the_methods_page_names_functions_that_exist():
    rows = re.findall(r"`([\w/]+)\.py`: (.*) \|", (ROOT / "docs/methods.md").read_text())
    assert len(rows) > 10
    for path, names in rows:
        module = importlib.import_module(f"thoraxrl.{path.replace('/', '.')}")
        assert all(callable(attrgetter(name)(module)) for name in re.findall(r"`(.+?)`", names))
