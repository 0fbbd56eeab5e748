"""Files that hold a calculation's results: ASE's own, and the outputs of VASP and pw.x."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from io import StringIO
from pathlib import Path

import ase.db
import ase.io
from ase import Atoms

from eform.errors import InputError

log = logging.getLogger(__name__)
# What a run prints as it ends.
_ENDS = {"vasp-xml": "</modeling>", "vasp-out": "General timing", "espresso-out": "JOB DONE"}
# Bands are most of the work of parsing, and ASE fails on many spellings of them.
_BANDS = re.compile(
    r"<(eigenvalues|projected|dos)\b.*?</\1>|E-fermi|number of k points="
    r"|End of (self-consistent|band structure) calculation",
    re.S,
)


class _Text(StringIO):
    name = str(Path(os.devnull, "OUTCAR"))  # ASE would open the CONTCAR beside a real path


def read_output(text: str, kind: str, source: str, every_step: bool) -> Iterator[Atoms]:
    """The last ionic step that is whole, or each of them."""
    text = text.replace("\xa0", " ")  # from a web page; ASE looks for exact headings
    if _ENDS[kind] not in text:
        log.warning("%s stops before its run's end: only its whole steps are read", source)
        text = _whole_steps(text, kind)
    options = {}
    if kind == "vasp-xml":
        # Some versions of VASP cut these two symbols short.
        text = re.sub(r"<c>\s*X\s*</c>", "<c>Xe</c>", re.sub(r"<c>\s*r\s*</c>", "<c>Zr</c>", text))
    elif kind == "espresso-out":
        options["results_required"] = "!    total energy" in text  # a run of bands has none
    steps = ase.io.iread(_Text(_BANDS.sub("", text).lstrip()), ":", kind, parallel=False, **options)
    last = None
    try:
        for last in steps:
            if every_step:
                yield last
    except KeyError as error:
        raise InputError(f"it has no usable {error}: give the run's input or CONTCAR") from error
    if last is None:
        raise InputError("it holds no finished ionic step: give the run's input or CONTCAR")
    if not every_step:
        yield last


def _whole_steps(text: str, kind: str) -> str:
    """ASE would fill the missing positions of a step with zeros."""
    if kind == "vasp-xml":
        cut = text.find("<calculation>", max(text.rfind("</calculation>"), 0))
        return text if cut < 0 else text[:cut]
    return text[: text.rfind("\n") + 1]


def read_ase_file(content: bytes, kind: str) -> Iterator[Atoms]:
    """A trajectory or a database; a row's keys and values go to `info`."""
    # A copy: ASE takes some file names for server addresses, and may write to a database.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"copy.{kind}")
        copy.write_bytes(content)
        if kind == "traj":
            yield from ase.io.iread(copy, ":", kind, do_not_split_by_at_sign=True)
            return
        for row in ase.db.connect(copy, serial=True).select():
            atoms = row.toatoms()
            atoms.info.update(row.key_value_pairs)
            yield atoms
