"""`eform models`."""

import argparse

from eform.potential.file import read_model
from eform.potential.model import Model, Weights
from eform.potential.named import ALIASES, DEFAULT, NAMED


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "eform models",
        description="Say what each model learnt from, and what it is for.",
        epilog="Example: eform models runs/mine",
    )
    parser.add_argument(
        "models", nargs="*", help="names, model files or run folders (default: every name)"
    )
    names = parser.parse_args(arguments).models or NAMED
    print("\n\n".join(_describe(name, read_model(name)) for name in names))
    return 0


def _describe(name: str, model: Model[Weights]) -> str:
    name, record = ALIASES.get(name, name), model.provenance
    notes = ["the default"] if name == DEFAULT else []
    notes += [f"also named {alias}" for alias, meant in ALIASES.items() if meant == name]
    named, teachers = NAMED.get(name), record.get("teachers", [])
    cell_mean = None if model.other_kinds else bool(model.network.settings["cell_mean"])
    facts = {
        "use for": named and named.purpose,
        "predicts": str(model.target),
        "energy scale": model.default_scale
        and model.default_scale + ("; total in the calculator" if model.stated_scale else ""),
        "trained on": "data" in record
        and f"{record['training_rows']:,} rows of {record['data']['name']}, fold {record['fold']}",
        "teachers": ", ".join(f"{teacher['name']} (model-labelled)" for teacher in teachers),
        "other sources": ", ".join(source["name"] for source in record.get("sources", [])),
        "elements": len(model.elements),
        "networks": f"{len(model.networks)} ({model.network.kind})"
        + {True: ", with the mean over the cell", False: ", local", None: ""}[cell_mean],
        "scores": named and named.scores,
    }
    heading = f"{name} ({'; '.join(notes)})" if notes else name
    return "\n".join([heading, *(f"  {key:14}{fact}" for key, fact in facts.items() if fact)])
