"""A CIF's blocks, parsed by gemmi; what is not valid CIF is tidied first."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from math import isnan, nan

import gemmi

Block = gemmi.cif.Block

# A text field is matched too, so that a `data_` line inside one starts no block.
_TEXT_FIELD_OR_HEADER = re.compile(r"^;.*?^;|^[ \t]*(data_)[^\n]*", re.M | re.S | re.I)
_TEXT_FIELD = re.compile(r"^;(.*?)^;", re.M | re.S)
_STRUCTURAL = re.compile(r"^[ \t]*_(atom_site|cell)[_.]", re.M | re.I)
_NEEDED = re.compile(
    r"_(cell_(len|ang|vol|formula|modul)|atom_sites?_(?!aniso|moment)|symmetry_|space_group"
    r"|chemical_formula_s|exptl_crystal_density|magnetic_space_group)",
    re.I,
)
_TERM = r"[-+xyz\d/.]+"
_SPACED_IDENTITY = re.compile(r", +\+?[yY], +\+?[zZ][ \t]*$", re.M)
_SPACED_OPERATION = re.compile(
    rf"^([ \t]*(?:\d+[ \t]+)?)({_TERM}, +{_TERM}, +{_TERM})[ \t]*$", re.M | re.I
)


def split_cif(text: str) -> Iterator[str]:
    """The blocks that describe a structure; journals put a block of citations first."""
    headers = [match for match in _TEXT_FIELD_OR_HEADER.finditer(text) if match[1]]
    starts = [header.end() for header in headers] or [0]
    ends = [*(header.start() for header in headers[1:]), len(text)]
    for start, end in zip(starts, ends, strict=True):
        body = text[start:end]
        if _STRUCTURAL.search(_TEXT_FIELD.sub("", body) if "\n;" in body else body):
            yield body


def read_block(body: str) -> Block:
    if not body.isascii():
        body = re.sub("(\\d)[\u0304\u0305]", r"-\1", unicodedata.normalize("NFKC", body))
        body = body.translate(str.maketrans("−–‘’“”", "--''\"\""))
        body = body.encode("ascii", "replace").decode()
    # Newer dictionaries write `_cell.length_a`.
    body = re.sub(r"(\n[ \t]*_\w++)\.", r"\1_", "\n" + body)
    if _SPACED_IDENTITY.search(body):
        body = _SPACED_OPERATION.sub(r"\1'\2'", body)
    try:
        return gemmi.cif.read_string(f"data_block\n{body}\n").sole_block()
    except (ValueError, RuntimeError):
        return gemmi.cif.read_string(f"data_block\n{_needed_items(body)}\n").sole_block()


def _needed_items(body: str) -> str:
    """Drop the items that bear on no atom, where most faults of syntax are; quote the others."""
    body = _TEXT_FIELD.sub(lambda field: " ".join(field[1].split()) or "?", body)
    lines = [line for line in map(str.strip, body.split("\n")) if line and line[0] != "#"]
    items: list[list[str]] = []
    in_loop_header = False
    for line in lines:
        is_loop = line.lower().startswith("loop_")
        if is_loop or (line[0] == "_" and not in_loop_header):
            items.append([])
        in_loop_header = is_loop or (in_loop_header and line[0] == "_")
        if items:
            items[-1].append(line)
    kept = []
    for item in items:
        if item[0][0] != "_":
            if len(item) > 1 and any(_NEEDED.match(line) for line in item):
                kept.append("\n".join(item))
        elif _NEEDED.match(item[0]):
            # The value is on the tag's line or the next; anything after it is stray text.
            tag, *value = re.split(r"\s#", item[0])[0].split(maxsplit=1)
            text = "".join(value or item[1:2]).strip("'\" \t")
            kept.append(f"{tag} {gemmi.cif.quote(text) if text.strip('?') else '?'}")
    return "\n".join(dict.fromkeys(kept))


def values(block: Block, *tags: str) -> list[str]:
    """The values of the first of these synonyms that has any."""
    for tag in tags:
        texts = (gemmi.cif.as_string(value).strip() for value in block.find_values(tag))
        if found := [text for text in texts if text not in ("", "?")]:
            return found
    return []


def number(text: str) -> float:
    """From `5.64(2)`, `'0.5'`, `1/3` or `1.0D-1`; NaN if it is no number."""
    if not isnan(value := gemmi.cif.as_number(text)):
        return value
    bare = re.sub(r"\([\d.]*\)?$", "", text.strip("'\" ")).lower().replace("d", "e")
    try:
        return float(Fraction(bare) if "/" in bare else bare)
    except (ValueError, ArithmeticError):
        return nan


def number_at(block: Block, tag: str) -> float:
    return number(block.find_value(tag) or "?")
