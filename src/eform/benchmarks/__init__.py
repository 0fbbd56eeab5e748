"""The released import paths of what is now in `eform.evaluation` and `eform.reports`."""

import sys
from importlib import import_module

_MOVED = {
    **{
        name: f"evaluation.{name}"
        for name in (
            *("matbench", "matbench.ensemble", "matbench.scores", "matbench.submission"),
            *("ordering", "ordering.leaderboard", "ordering.metrics", "ordering.outcomes"),
            *("ordering.runner", "ordering.workers"),
        )
    },
    "matbench.report": "reports.matbench",
    "ordering.report": "reports.ordering",
    "pages": "reports.pages",
    "screen_report": "reports.screen",
}

for _old, _new in _MOVED.items():
    _parent, _, _name = f"{__name__}.{_old}".rpartition(".")
    sys.modules[f"{_parent}.{_name}"] = _module = import_module(f"eform.{_new}")
    setattr(sys.modules[_parent], _name, _module)
