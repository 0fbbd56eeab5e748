"""The header of a model file. No step has changed a tensor."""

from eform.migrations import Record

FIRST_WITH_CHECKSUM = 3


def _name_the_target(header: Record) -> Record:
    """Format 1 held one network, of formation energies on the scale of its training data."""
    data = header["provenance"].get("data")
    own = data and data["name"] not in ("Matbench mp_e_form", "rebuilt Matbench")
    return header | {
        "members": 1,
        "network": {"cell_mean": True} | header["network"],
        "target": {"name": "e_form", "unit": "eV/atom", "scale": "own" if own else "mp2019"},
    }


def _name_the_kind(header: Record) -> Record:
    """Format 2 had one kind of network, and its models answered on their labels' scale."""
    return header | {"kind": "eform", "default_scale": None}


STEPS = {1: _name_the_target, 2: _name_the_kind}
