"""Caesium bromide, as DFT codes write it."""

import numpy as np
from ase.units import Bohr, Rydberg

CELL = "title\n1.0\n4 0 0\n0 4 0\n0 0 4\n"
POSCAR = CELL + "Cs Br\n1 1\nDirect\n0 0 0\n.5 .5 .5\n"
STEPS = [(1.8, -5.0), (2.0, -6.0)]  # the anion's x in Å, and the energy in eV


def vasprun():
    def varray(name, rows):
        vectors = "".join(f"<v>{x} {y} {z}</v>\n" for x, y, z in rows)
        return f'<varray name="{name}">{vectors}</varray>\n'

    def structure(x, name=""):
        cell = f"<crystal>{varray('basis', 4 * np.eye(3))}</crystal>"
        sites = varray("positions", [(0, 0, 0), (x / 4, 0.5, 0.5)])
        return f"<structure{name}>{cell}{sites}</structure>"

    text = '<modeling><kpoints><varray name="kpointlist"/></kpoints><atominfo><array name="atoms">'
    text += "<set><rc><c>Cs</c></rc><rc><c>Br</c></rc></set></array></atominfo>"
    text += structure(STEPS[0][0], ' name="initialpos"')
    for x, value in STEPS:
        terms = "".join(f'<i name="{name}">{value}</i>' for name in ("e_fr_energy", "e_0_energy"))
        energy = f"<energy>{terms}</energy>"
        forces = varray("forces", [(x - 2, 0, 0), (2 - x, 0, 0)])
        text += f"<calculation><scstep>{energy}</scstep>{structure(x)}{forces}{energy}"
        text += "</calculation>"
    return text + "</modeling>"


def outcar():
    text = " POTCAR: PAW_PBE Cs_sv 2005\n POTCAR: PAW_PBE Br 2000\n" * 2
    text += " ions per type = 1 1\n ISPIN = 1\n k-points NKPTS = 1 number of bands NBANDS= 8\n"
    text += " k-points in reciprocal lattice and weights:\n 0 0 0 1\n\n"
    for step, (x, energy) in enumerate(STEPS, 1):
        text += f"""--- Iteration {step}( 1) ---
 direct lattice vectors reciprocal lattice vectors
 4 0 0 .25 0 0\n 0 4 0 0 .25 0\n 0 0 4 0 0 .25
 POSITION                                       TOTAL-FORCE (eV/Angst)
 ---\n 0 0 0 {x - 2} 0 0\n {x} 2 2 {2 - x} 0 0\n ---
  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---\n  free  energy   TOTEN  = {energy} eV\n
  energy  without entropy= {energy}  energy(sigma->0) = {energy}
"""
    return text + " General timing and accounting\n"


def pw_output():
    text = f"""     Program PWSCF v.7.2 starts
     number of atoms/cell      = 2
     number of atomic types    = 2
     celldm(1)= {4 / Bohr}
     crystal axes: (cart. coord. in units of alat)
       a(1) = ( 1 0 0 )\n       a(2) = ( 0 1 0 )\n       a(3) = ( 0 0 1 )
     site n.     atom                  positions (alat units)
         1           Cs  tau(   1) = (   0.0   0.0   0.0  )
         2           Br  tau(   2) = (   {STEPS[0][0] / 4}   0.5   0.5  )
"""
    for step, (x, energy) in enumerate(STEPS):
        text += f"ATOMIC_POSITIONS (angstrom)\nCs 0 0 0\nBr {x} 2 2\n" * step
        text += f"!    total energy = {energy / Rydberg} Ry\n"
        text += "     Forces acting on atoms (cartesian axes, Ry/au):\n\n"
        for atom, force in ((1, x - 2), (2, 2 - x)):
            text += f"     atom {atom} type {atom} force = {force * Bohr / Rydberg} 0 0\n"
    return text + "\nJOB DONE.\n"


OUTPUTS = {"vasprun.xml": vasprun(), "OUTCAR": outcar(), "relax.out": pw_output()}


def assert_caesium_bromide(atoms):
    assert list(atoms.symbols) == ["Cs", "Br"]
    np.testing.assert_allclose(atoms.cell, 4 * np.eye(3), atol=1e-5)
    np.testing.assert_allclose(atoms.positions, [[0, 0, 0], [2, 2, 2]], atol=1e-5)
