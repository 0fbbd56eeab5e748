"""The outputs of DFT codes. ASE parses each ionic step; this module says whose labels are sound."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from io import StringIO
from typing import TypeAlias
from xml.etree import ElementTree

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import ioformats
from ase.io.vasp_parsers import vasp_outcar_parsers as outcar

from eform.errors import InputError

log = logging.getLogger(__name__)
UNCONVERGED = "the electrons did not converge"
FIXED_DENSITY = "run at a fixed density, as for bands"
FORCE_FIELD = "predicted by VASP's machine-learned force field"
NO_POSITIONS = "NWRITE left out the positions: give vasprun.xml"
UNREADABLE = "a number overflowed or cannot be read"
CUT_OFF = "cut off before its end"
_VASP_TAGS = {"ICHARG": 0, "NELM": 60, "EDIFF": 1e-4}  # with VASP's defaults
TIGHTEST_EDIFF = 1e-7  # eV; with EDIFF = 0, VASP always takes NELM steps

# Bands are most of the work of parsing, and ASE fails on many spellings of them.
_XML_BANDS = re.compile(r"<(eigenvalues|projected|dos)\b.*?</\1>", re.S)
_PW_BANDS = re.compile(r"number of k points=|End of (self-consistent|band structure) calculation")
_PW_ENERGY = re.compile(r"^!+ +total energy", re.M)
_OTHER_UNCONVERGED = re.compile(
    r"has not reached the groundstate|SELF-CONSISTENCY CYCLE DID NOT CONVERGE|Did not converge"
)


class UnsoundStepError(InputError):
    """A step whose labels must not be learnt. `atoms` is set if it could be parsed all the same."""

    def __init__(self, cause: str, atoms: Atoms | None = None) -> None:
        super().__init__(cause)
        self.atoms = atoms


Step: TypeAlias = Atoms | UnsoundStepError


class _Text(StringIO):
    name = "output"  # ASE asks for one


def read_steps(text: str, kind: str) -> Iterator[Step]:
    text = text.replace("\xa0", " ")  # from a web page; ASE looks for exact headings
    if kind == "vasp-xml":
        yield from _vasprun_steps(text)
    elif kind == "vasp-out":
        for run in _runs(text, r" *vasp\.\d.*\n\s*executed on"):
            yield from _outcar_steps(run)
    elif kind == "espresso-out":
        for run in _runs(text, " *Program PWSCF"):
            yield from _espresso_steps(run)
    else:
        yield from _other_steps(text, kind)


def last_structure(text: str, kind: str, source: str) -> Atoms:
    """The last step that has a geometry; with its results only if they are sound."""
    last, is_cut = None, False
    for step in read_steps(text, kind):
        if isinstance(step, Atoms):
            last, is_cut = step, False
        elif step.atoms and np.isfinite(step.atoms.positions).all():
            last, is_cut = step.atoms.copy(), False
        elif str(step) != FORCE_FIELD:
            is_cut = True
    if last is None:
        raise InputError("it holds no finished ionic step: give the run's input or CONTCAR")
    if is_cut:
        log.warning("%s stops before its run's end: its last whole step is read", source)
    return last


def _runs(text: str, banner: str) -> list[str]:
    """A restarted job may append to its output. What precedes the first run is the job's own."""
    return re.split(f"(?m)^(?={banner})", text)[1:] or [text]


def _step(parse: Callable[[], Atoms], flaw: str | None) -> Step:
    try:
        with warnings.catch_warnings(action="ignore"):  # of a stress that ASE leaves out
            atoms = parse()
    except Exception:  # ASE raises errors of every type on bad numbers
        return UnsoundStepError(UNREADABLE)
    return _judged(atoms, flaw)


def _judged(atoms: Atoms, flaw: str | None) -> Step:
    results = getattr(atoms.calc, "results", {})
    labels = [results.get("energy", np.nan), results.get("forces", 0), results.get("stress", 0)]
    if not all(np.isfinite(values).all() for values in (*labels, atoms.positions)):
        flaw = flaw or UNREADABLE
    return UnsoundStepError(flaw, atoms) if flaw else atoms


def _number(pattern: str, text: str, absent: float, which: int = -1) -> float:
    """The number after the last match of `pattern`, or after the first with `which=0`."""
    found = re.findall(pattern + r"\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)", text)
    return float(found[which]) if found else absent


def _vasp_flaw(tags: list[float], iterations: float, change: float) -> str | None:
    """VASP 5 says "EDIFF is reached" even where NELM stopped it."""
    icharg, nelm, ediff = tags
    if icharg >= 10:
        return FIXED_DENSITY
    is_settled = abs(change) < max(ediff, TIGHTEST_EDIFF)
    return UNCONVERGED if iterations >= nelm and not is_settled else None


def _other_steps(text: str, kind: str) -> Iterator[Step]:
    flaw = UNCONVERGED if _OTHER_UNCONVERGED.search(text) else None
    if kind == "gpaw-out":  # ASE keeps only the energy at zero smearing
        text = text.replace("\nFree energy:", "\nExtrapolated:")
    with warnings.catch_warnings(action="ignore"):  # ASE repeats the code's own
        found = list(ioformats[kind].read(_Text(text), slice(None)))
    return (_judged(atoms, flaw) for atoms in found)


def _vasprun_steps(text: str) -> Iterator[Step]:
    head, *steps = _XML_BANDS.sub("", text).lstrip().split("<calculation>")
    # The first NELM is the ground state's; a later one is that of the response functions.
    tags = [_number(f'name="{tag}" *>', head, usual, 0) for tag, usual in _VASP_TAGS.items()]
    # The head is parsed with each step. Of its settings, ASE needs only the pressure.
    head = re.sub(r'<([iv]) [^>]*name="(?!PSTRESS)[^<]*</\1>', "", head)
    # Some versions of VASP cut these two symbols short.
    head = re.sub(r"<c>\s*X\s*</c>", "<c>Xe</c>", re.sub(r"<c>\s*r\s*</c>", "<c>Zr</c>", head))

    def parse(step: str) -> Atoms:
        ElementTree.fromstring(step)  # ASE would fill what follows a fault with zeros
        return ase.io.read(_Text(f"{head}{step}</modeling>"), -1, "vasp-xml", parallel=False)

    for step in steps:
        body, end, after = re.sub(r"\*{3,}", " nan ", step).partition("</calculation>")
        iterations = re.findall(r"<scstep>.*?</scstep>", body, re.S)
        if not end or not iterations:
            yield UnsoundStepError(FORCE_FIELD if end else CUT_OFF)
            continue
        energies = [_number('"e_fr_energy" *>', one, np.nan) for one in iterations[-2:]]
        change = energies[1] - energies[0] if len(energies) > 1 else np.nan
        flaw = _vasp_flaw(tags, len(iterations), change)
        yield _step(partial(parse, f"<calculation>{body}{end}"), flaw)
        # The force field's steps stand between the calculations.
        yield from (UnsoundStepError(FORCE_FIELD) for _ in range(after.count('name="forces"')))


def _outcar_steps(text: str) -> Iterator[Step]:
    # A wide negative number runs into the one before it.
    text = re.sub(r"-(?<=\d-)(?=\d+\.)", " -", text[: text.rfind("\n") + 1])
    head, found, _ = text.partition("Iteration")
    if not found:
        yield UnsoundStepError(FORCE_FIELD if "ML FREE ENERGIE" in text else CUT_OFF)
        return
    tags = [_number(rf"\b{tag} *=", head, usual) for tag, usual in _VASP_TAGS.items()]
    parts = [outcar.Cell(), outcar.PositionsAndForces(), outcar.Stress(), outcar.Energy()]
    species = outcar.OutcarHeaderParser([outcar.SpeciesTypes(), outcar.IonsPerSpecies()])
    steps = 0
    for chunk in outcar.outcarchunks(_Text(text), outcar.OutcarChunkParser(parsers=parts), species):
        step, steps = "".join(chunk.lines), steps + 1
        if "ML FREE ENERGIE" in step:
            yield UnsoundStepError(FORCE_FIELD)
        elif "TOTAL-FORCE" not in step or "direct lattice vectors" not in step:
            yield UnsoundStepError(NO_POSITIONS)
        else:
            change = _number(r"total energy-change \(2. order\) *:", step, np.nan)
            flaw = _vasp_flaw(tags, _number(r"Iteration *[\d*]+\(", step, 1), change)
            yield _step(chunk.build, UNCONVERGED if "EDIFF was not reached" in step else flaw)
    begun = text.count("FREE ENERGIE") - head.count("FREE ENERGIE")
    is_open = begun > steps or text.rfind("Iteration") > text.rfind("FREE ENERGIE")
    if is_open and "General timing" not in text:
        yield UnsoundStepError(CUT_OFF)


def _espresso_steps(text: str) -> Iterator[Step]:
    text = re.sub("ATOMIC_POSITIONS(?=:| card)", "", text)  # in a message, which starts no step
    steps = re.split("(?=ATOMIC_POSITIONS)", re.sub(r"\*{4,}", " nan ", text))
    threshold = _number("convergence threshold *=", steps[0], np.inf, 0)
    whole = _Text(_PW_BANDS.sub("", "".join(map(_with_last_energy, steps))))
    parsed = ase.io.iread(whole, ":", "espresso-out", parallel=False, results_required=False)
    for number, step in enumerate(steps, 1):
        is_cut = number == len(steps) and "JOB DONE" not in text and "Total force" not in step
        # With scf_must_converge=.false., pw.x reports convergence whatever its accuracy.
        is_loose = _number("estimated scf accuracy *<", step, 0) > 2 * threshold + 1e-8
        flaw = None
        if is_loose or re.search("(convergence|consistency) NOT", step):
            flaw = UNCONVERGED
        elif not _PW_ENERGY.search(step):
            flaw = FIXED_DENSITY if "Band Structure Calculation" in step else CUT_OFF
        elif "go back to refine exchange" in _PW_ENERGY.split(step)[-1]:
            flaw = UNCONVERGED  # a hybrid's outer loop
        result = _step(partial(next, parsed), flaw)
        if is_cut:
            yield UnsoundStepError(CUT_OFF, result if isinstance(result, Atoms) else None)
        elif flaw != CUT_OFF or number == 1:  # a run ends on coordinates that it did not compute
            yield result


def _with_last_energy(step: str) -> str:
    """ASE takes a step's first energy, which for a hybrid functional is its semilocal start's."""
    before, mark, after = step.partition("Forces acting on atoms")
    *earlier, last = _PW_ENERGY.split(before)
    if not earlier:
        return step
    # Only the last keeps the mark that ASE looks for.
    return "total energy".join(earlier) + "!    total energy" + last + mark + after
