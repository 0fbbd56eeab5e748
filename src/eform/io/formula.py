"""The formula that a file states, against the atoms that it gives."""

import re
from collections.abc import Collection, Iterator, Mapping

from ase.data import atomic_numbers

Counts = Mapping[str, float]
_COUNT = r"(\d+\.?\d*|\.\d+|)"
_TOKEN = re.compile(rf"([A-Z][a-z]?|[(\[]|[)\]]){_COUNT}\s*")
_ROUNDING = 0.011  # of a count such as 0.33


def readings(text: str, elements: Collection[str]) -> list[Counts]:
    """What `text` may mean; nothing if it is no formula. `elements` help where case does not."""
    found = (_parse(spelling) for spelling in dict.fromkeys(_spellings(text.strip(), elements)))
    return [counts for counts in found if counts]


def _spellings(text: str, elements: Collection[str]) -> Iterator[str]:
    if elements and (text.isupper() or text.islower()):
        symbols = "|".join(sorted(elements, key=len, reverse=True))
        yield re.sub(symbols, lambda match: match[0].capitalize(), text, flags=re.I)
        yield text.title()
    yield text
    if " " in text:
        yield text.title()


def _parse(text: str) -> Counts | None:
    if _TOKEN.sub("", text):
        return None
    groups: list[dict[str, float]] = [{}]
    for token, count in _TOKEN.findall(text):
        if token in "([":
            groups.append({})
            continue
        symbol = "H" if token in ("D", "T") else token
        if token in ")]" and len(groups) > 1:
            part = groups.pop()
        elif atomic_numbers.get(symbol):
            part = {symbol: 1.0}
        else:
            return None
        for name, amount in part.items():
            groups[-1][name] = groups[-1].get(name, 0) + amount * float(count or 1)
    if len(groups) > 1:  # a bracket is left open
        return None
    return {name: amount for name, amount in groups[0].items() if amount}


def formula_units(found: Counts, stated: Counts) -> float | None:
    """How many times the atoms hold the formula; None if their proportions differ."""
    if found.keys() != stated.keys():
        return None
    whole = [name for name in stated if stated[name] % 1 == 0] or list(stated)
    units = sum(found[name] for name in whole) / sum(stated[name] for name in whole)
    for name, amount in stated.items():
        if abs(found[name] / units - amount) > (_ROUNDING if amount % 1 else 1e-6):
            return None
    return units


def spelt(counts: Counts) -> str:
    return "".join(name + f"{n:g}" * (n != 1) for name, n in sorted(counts.items()))
