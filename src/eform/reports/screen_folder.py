"""A screen in its output folder: begun, or taken up again, and written."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eform.errors import InputError
from eform.potential.model_source import ModelSource
from eform.reports.screen import FILES, STRUCTURES, write_screen
from eform.screening.run import Screened, ScreenSettings, run_screen
from eform.screening.store import ScreenStore
from eform.storage import check_can_write


def screen_into(
    folder: Path,
    inputs: Any,
    source: ModelSource,
    settings: ScreenSettings,
    force: bool = False,
    on_refusal: Callable[[str, str], None] = lambda source, cause: None,
) -> Screened:
    """`force` replaces earlier results, and reuses their relaxations where they still hold."""
    store = ScreenStore(folder)
    earlier = store.earlier_run()
    unfinished = earlier is not None and not earlier.get("finished")
    if earlier and unfinished:
        source = source.as_stored(earlier.get("model", ""))
    if not force:
        found = next((folder / name for name in FILES if (folder / name).exists()), None)
        if found and not unfinished:
            raise InputError(f"{found} exists: choose another --output, or add --force")
        store.check(source.hash(), settings.relax)
    source.predictor.require_energy("screening")
    for name in FILES:
        check_can_write(folder / name)

    own = (folder / STRUCTURES).resolve()
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    named = any(isinstance(one, str | os.PathLike) and Path(one).resolve() == own for one in given)

    def is_own_output(path: Path) -> bool:
        """The output folder may lie among the candidates."""
        return not named and path.name == STRUCTURES and path.resolve() == own

    screened = run_screen(inputs, source, settings, store, on_refusal, is_own_output)
    write_screen(folder, screened)
    store.finish()
    return screened
