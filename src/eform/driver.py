"""Drives a screen or a search, for the commands and for the Python functions alike."""

import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from eform.potential.model_source import ModelSource
from eform.screening.settings import ScreenSettings

if TYPE_CHECKING:
    from eform.screening.job import Job
    from eform.screening.run import Screened


def run_job(
    work: "Callable[[Job], Screened]",
    source: ModelSource,
    settings: ScreenSettings,
    output: str | PathLike[str] | None,
    force: bool,
) -> "Screened":
    """Run a screen or a search, and add the report to its files."""
    from eform.screening.job import open_job
    from eform.screening.output import REPORT

    folder = None if output is None else Path(output).expanduser()
    with open_job(source, settings, folder, force) as job, warnings.catch_warnings():
        # pymatgen says so of the noble gases, whenever it sorts a formula.
        warnings.filterwarnings("ignore", "No Pauling electronegativity")
        screened = work(job)
        if why := job.predictor.why_no_std:
            warnings.warn(why, stacklevel=3)
        if folder:
            from eform.reports.screen_page import write_screen_page

            write_screen_page(
                folder / REPORT,
                [row.cells() for row in screened.rows],
                [row.crystal for row in screened.rows],
                screened.hull,
                refused=[(name, str(error)) for name, error in screened.refused],
                scale=job.scale,
                trained_on=job.predictor.model.provenance.get("data", {}).get("name"),
                why_no_std=why,
                title=screened.title,
            )
    return screened
