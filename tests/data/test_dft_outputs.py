"""Steps whose labels are wrong are left out and counted."""

import bz2
import lzma
import re
import zipfile

import pytest
from ase.units import GPa, Rydberg
from sample_files import outcar, pw_output, vasprun

from eform import InputError
from eform.data.sources import DataSettings, open_data
from eform.io.reader import read_one


def read(folder, files, **options):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_data(DataSettings("file", str(folder), None, frames=True, **options))


def xml(tags="", *energies):
    """With these settings, and these earlier iterations in the first step."""
    steps = "".join(
        f'<scstep><energy><i name="e_fr_energy">{energy}</i></energy></scstep>'
        for energy in energies
    )
    settings = "".join(
        f'<i type="int" name="{k}"> {v}</i>' for k, v in re.findall(r"(\w+)=(\d+)", tags)
    )
    text = vasprun().replace("<kpoints>", f"<parameters>{settings}</parameters><kpoints>")
    return text.replace("<calculation>", f"<calculation>{steps}", 1)


def stopped_at_nelm(change):
    last = f"--- Iteration 1( 9) ---\n total energy-change (2. order) :{change}\n EDIFF is reached"
    text = outcar().replace(" ISPIN", " NELM = 9;\n EDIFF = 0.1E-04\n ISPIN")
    return text.replace("1( 1) ---", f"1( 1) ---\n{last}")


def in_first_step(text):
    return pw_output().replace("     Forces acting", f"{text}\n     Forces acting", 1)


ML_STEP = outcar().split("1( 1) ---\n")[1].split("--- Iter")[0].replace("  FREE", "  ML FREE")
ML_STEP = ML_STEP.replace("energy   TOTEN", "energy ML TOTEN").replace("Angst)", "Angst) (ML)")
LOOSE = in_first_step(" estimated scf accuracy < 0.002 Ry").replace(
    "     celldm", " scf convergence threshold = 1.0E-06\n     celldm"
)
FIRST_IS_UNSOUND = [
    ("vasprun.xml", xml("NELM=3 NELM=60", 1, -4), "did not converge"),
    ("vasprun.xml", vasprun().replace(f"<v>{1.8 - 2}", "<v>*********"), "overflowed"),
    ("vasprun.xml", re.sub("<scstep>.*?</scstep>", "", vasprun(), count=1), "force field"),
    ("OUTCAR", stopped_at_nelm("-0.2E+00"), "did not converge"),
    ("OUTCAR", outcar().replace("1( 1) ---", "1( 1) ---\n EDIFF was not reached"), "converge"),
    ("OUTCAR", outcar().replace(f" {1.8 - 2}", "*********"), "overflowed"),
    ("OUTCAR", re.sub("(?s) POSITION.*?(?=  FREE)", "", outcar(), count=1), "NWRITE"),
    (
        "OUTCAR",
        re.sub("(?s) direct latt.*?(?=--- Iter)", ML_STEP, outcar(), count=1),
        "force field",
    ),
    ("a.out", in_first_step(" convergence NOT achieved after 100 iterations"), "did not converge"),
    ("a.out", LOOSE, "did not converge"),
    ("a.out", in_first_step(" EXX: now go back to refine exchange calculation"), "converge"),
    ("a.out", re.sub(r"force = \S+", "force = *******", pw_output(), count=1), "overflowed"),
]


@pytest.mark.parametrize(("name", "text", "cause"), FIRST_IS_UNSOUND, ids=lambda value: value[:16])
def test_an_unsound_step_is_left_out_and_counted(tmp_path, name, text, cause):
    for _ in ("read", "cached"):
        data = read(tmp_path, {name: text})
        assert data.table.ids.tolist() == [f"{name}#2"]
        assert data.table.labels == pytest.approx([-3], abs=1e-5)
        assert re.search(rf"{name} +1 +1 +1 +0  1 \(.*{cause}", data.reading.table())
    assert read_one(tmp_path / name).positions[1] == pytest.approx([2, 2, 2], abs=1e-5)


@pytest.mark.parametrize(
    "files", [{"OUTCAR": stopped_at_nelm("0.2E-05")}, {"vasprun.xml": xml("NELM=3", 1, -5.00001)}]
)
def test_a_step_that_converges_at_the_limit_is_kept(tmp_path, files):
    assert len(read(tmp_path, files).table) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vasprun.xml", xml("ICHARG=11")),
        ("OUTCAR", outcar().replace(" ISPIN", " ICHARG = 11 charge: 1-file 10-const\n ISPIN")),
        ("bands.out", pw_output().split("!")[0] + " Band Structure Calculation\n JOB DONE.\n"),
    ],
    ids=["vasprun", "OUTCAR", "pw.x"],
)
def test_a_run_at_a_fixed_density_gives_no_frame(tmp_path, name, text):
    with pytest.raises(InputError, match=r"no frame with labels.*fixed density"):
        read(tmp_path, {f"bands/{name}": text})
    data = read(tmp_path, {"static/vasprun.xml": vasprun()})
    assert (len(data.table), list(data.reading.left_out)) == (2, [f"bands/{name}"])


def test_a_hybrids_energy_is_its_last(tmp_path):
    loop = " EXX: now go back to refine exchange calculation\n! total energy = -1 Ry\n"
    text = in_first_step(f"{loop}!!   total energy = {-5.5 / Rydberg} Ry")
    assert read(tmp_path, {"a.pwo": text}).table.labels == pytest.approx([-2.75, -3], abs=1e-5)


def test_vasps_energy_is_the_free_energy(tmp_path):
    files = {"OUTCAR": outcar().replace("(sigma->0) = -5.0", "(sigma->0) = -4.0")}
    assert read(tmp_path, files).table.labels.tolist() == [-2.5, -3]
    assert read(tmp_path, files, rules=1).table.labels.tolist() == [-2, -3]


def test_vasps_enthalpy_under_pstress_becomes_an_energy(tmp_path):
    table = read(tmp_path, {"vasprun.xml": xml("PSTRESS=100")}).table
    assert 2 * table.labels[1] == pytest.approx(-6 - 10 * GPa * 64, abs=1e-5)


def test_outputs_that_were_joined_keep_their_own_elements(tmp_path):
    run = " vasp.6.4.2\n executed on Linux\n" + outcar()
    table = read(tmp_path, {"OUTCAR": run + run.replace("Br", "Cl")}).table
    assert [table.crystal(row).formula for row in (1, 2)] == ["CsBr", "CsCl"]


def test_a_folder_is_read_whatever_its_files_are_called_and_packed_in(tmp_path):
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("OUTCAR", outcar().replace("Br", "Cl"))
        archive.writestr("a.pwo", pw_output())
    files = {
        "a.pwo": pw_output(),
        "powershell.txt": pw_output().encode("utf-16"),
        "b.out.xz": lzma.compress(pw_output().replace("Br", "Cl").encode()),
        "job.o123": "modules loaded\n" + pw_output(),
        "vasprun.xml.relax1.bz2": bz2.compress(vasprun().encode()),
        "OUTCAR.relax1": outcar(),
        "OUTCAR.relax2": outcar(),
        "crashed/OUTCAR": outcar().split("--- Iter")[0],
        "INCAR": "NSW = 2",
    }
    reading = read(tmp_path, files).reading
    assert {name: counts["frames"] for name, counts in reading.read.items()} == dict.fromkeys(
        {*files, "more.zip/OUTCAR"} - {"OUTCAR.relax1", "crashed/OUTCAR", "INCAR"}, 2
    )
    assert reading.left_out == {"crashed/OUTCAR": {"cut off before its end": 1}}
    assert "INCAR" in reading.table()


GPAW = """
  ___ ___ ___ _ _ _
Positions:
   0 Cu     0.000000    0.000000    0.000000    ( 0.0000,  0.0000,  0.0000)

Unit cell:
           periodic     x           y           z      points  spacing
  1. axis:    yes    2.500000    0.000000    0.000000    16     0.1562
  2. axis:    yes    0.000000    2.500000    0.000000    16     0.1562
  3. axis:    yes    0.000000    0.000000    2.500000    16     0.1562

Energy contributions relative to reference atoms: (reference = -45000.0)

Kinetic:         +7.0
Potential:       -8.0
External:        +0.0
XC:              -2.0
Entropy (-ST):   -0.5
Local:           +0.0
--------------------------
Free energy:     -3.5
Extrapolated:    -3.25

Forces in eV/Ang:
  0 Cu    0.25000    0.00000    0.00000

"""


def test_another_codes_output(tmp_path):
    table = read(tmp_path, {"gpaw.txt": GPAW}).table
    assert (table.labels.tolist(), table.forces.tolist()) == ([-3.5], [[0.25, 0, 0]])


def test_a_stored_run_keeps_the_rows_that_it_began_with(tmp_path):
    files = {"vasprun.xml": xml("NELM=3", 1, -4), "new.out": pw_output()}
    assert read(tmp_path, files, rules=1).table.ids.tolist() == ["vasprun.xml#1", "vasprun.xml#2"]
