"""The models that come with the package, by name."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eform.errors import InputError

log = logging.getLogger(__name__)
FOLDER = Path(__file__).with_name("models")


class NamedModel(NamedTuple):
    """`earlier` are the files that earlier releases had under this name: stored work needs them.

    The oldest are `packed` in one archive, to keep the package small.
    """

    path: Path
    earlier: tuple[Path, ...]
    purpose: str
    scores: str = ""
    packed: Path | None = None


NAMED = {
    "matbench": NamedModel(
        FOLDER / "matbench.safetensors",
        (FOLDER / "earlier/matbench_3.safetensors",),
        "formation energies of relaxed crystals; trained from scratch",
        "MAE 14.1 meV/atom on the test rows of fold 0 of rebuilt Matbench",
        FOLDER / "earlier/matbench_1_and_2.tar.xz",
    ),
    "universal": NamedModel(
        FOLDER / "universal.safetensors",
        (FOLDER / "earlier/universal_1.safetensors",),
        "relaxation, phonons, moduli, defects and dynamics; its forces are model-labelled",
        "MAE 13.2 meV/atom on the test rows of fold 0 of rebuilt Matbench, which its teachers have "
        "seen; median force MAE 0.18 eV/Å on hot cells",
    ),
    "fast": NamedModel(
        FOLDER / "fast.safetensors",
        (),
        "long or large dynamics: a small student of universal, which is more accurate",
        "median force MAE 0.21 eV/Å on hot cells",
    ),
    "band_gap": NamedModel(
        FOLDER / "band_gap.safetensors",
        (),
        "the PBE band gap in eV, which is well below experiment's; trained from scratch",
        "MAE 0.135 eV on the test rows of fold 0 of rebuilt mp_gap; 0.21 without its metals",
    ),
    "bulk_modulus": NamedModel(
        FOLDER / "bulk_modulus.safetensors",
        (),
        "log10 of the bulk modulus in GPa, of relaxed crystals; trained from scratch",
        "MAE 0.044 on the test rows of fold 0 of rebuilt log_kvrh; half are within 5% in GPa",
    ),
    "shear_modulus": NamedModel(
        FOLDER / "shear_modulus.safetensors",
        (),
        "log10 of the shear modulus in GPa, of relaxed crystals; trained from scratch",
        "MAE 0.063 on the test rows of fold 0 of rebuilt log_gvrh; half are within 9% in GPa",
    ),
}
ALIASES = {"shipped": "matbench"}
DEFAULT = "universal"
# These came with the package before model files had a checksum, and so are known by their SHA-256.
FIRST_UNIVERSAL = "8d081c9254662a21c59dda05aee3e36a831b651d05cfc553c44c12aa1ae7cd0a"
WITHOUT_CHECKSUM = {
    FIRST_UNIVERSAL,
    "9ff888dce37ce713a92cd1a78c1eb808519fdac9223261c24163b9d13e732538",
}


def is_name(model: object) -> bool:
    """Only a string is a name: `./universal` and `Path("universal")` are paths."""
    return isinstance(model, str) and ALIASES.get(model, model) in NAMED


def find_named(name: str | None, stored_hash: str | None = None) -> Path:
    """The file of this name (None is the default), or the one that stored work began with.

    Work that named no model may have begun with any default, so then every name is searched.
    """
    model = NAMED[ALIASES.get(name, name) if name else DEFAULT]
    if stored_hash:
        for path in _files([model] if name else [*NAMED.values()]):
            if path.is_file() and file_hash(path) == stored_hash:
                if path != model.path:
                    log.warning("Going on with %s, which the stored work began with", path.name)
                return path
    if not model.path.is_file():
        raise InputError(f"{model.path} is missing: install eform again")
    return model.path


def _files(models: list[NamedModel]) -> Iterator[Path]:
    """Archives come last, so that they are unpacked only for work that may need them."""
    for model in models:
        yield from (model.path, *model.earlier)
    for model in models:
        if model.packed:
            yield from unpacked(model.packed)


def unpacked(archive: Path) -> list[Path]:
    """The archive's models, as files in the cache."""
    # Few commands get here, so start-up does not pay for these.
    import tarfile

    from eform.cache import cached_folder

    def unpack(folder: Path) -> None:
        with tarfile.open(archive) as members:
            for member in members:
                if content := members.extractfile(member):
                    (folder / Path(member.name).name).write_bytes(content.read())

    return sorted(cached_folder("models", file_hash(archive), unpack).glob("*.safetensors"))


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
