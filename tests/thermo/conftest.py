import pytest
from pymatgen.analysis.compatibility import (
    MaterialsProject2020Compatibility,
)
from references import raw_entries


@pytest.fixture(scope="module")
def corrected():
    return MaterialsProject2020Compatibility(check_potcar=False).process_entries(raw_entries())
