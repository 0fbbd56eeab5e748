"""`eform calibrate`."""

import argparse
from dataclasses import replace
from pathlib import Path

from eform.errors import require
from eform.storage import check_can_write


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "eform calibrate",
        description="Copy a model, with error bars from its run's validation rows, a record of the "
        "structures that it has seen, and the error that relaxing adds.",
        epilog="Example: eform calibrate runs/mine --output mine.safetensors",
    )
    parser.add_argument("model", help="a model file or a run folder")
    parser.add_argument("--output", type=Path, required=True, help="the new model file")
    parser.add_argument("--data", help="its training data (default: the run's, or else Matbench)")
    parser.add_argument("--label", help="the key of the labels, if the model has left its run")
    parser.add_argument("--network", help="its class, as module.Class, if that is your own")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    options = parser.parse_args(arguments)
    require(not options.output.exists(), f"{options.output} exists: choose another --output")

    from eform.data.sources import DataSettings, open_data
    from eform.potential.file import find_model, load_model, save_model
    from eform.training.calibration.recalibration import recalibrated
    from eform.training.run.folder import RunFolder

    path, settings = find_model(options.model), DataSettings(label=options.label)
    if (folder := RunFolder(path.parent)).model == path and folder.config.exists():
        settings = DataSettings(**folder.read_config()["data"])
    if options.data:
        settings = replace(settings, source="file", path=options.data)
    check_can_write(options.output)
    model = recalibrated(load_model(path, options.network), open_data(settings), options.device)
    save_model(model, options.output)
    if (added := model.calibration.get("relaxing_std")) is not None:
        print(f"Relaxing adds {model.target.show(float(added))} to std, in quadrature")
    print(f"Wrote {options.output}")
    return 0
