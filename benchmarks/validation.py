"""The MAE of some models, and of each pair's mean, on fold 0's validation rows.

Each is compared with the first, by a paired 95% interval over the rows.
"""

from itertools import combinations

import pandas as pd
from common import data_parser, fold_zero

import eform
from eform.evaluation.matbench.scores import INTERVAL_STDS


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("models", nargs="+", help="names, files or run folders, trained on fold 0")
    options = parser.parse_args()
    data, split = fold_zero(options.data)
    crystals = [data.table.crystal(row) for row in split.validation]
    values = {name: eform.load(name).predict(crystals, scale="mp2019") for name in options.models}
    for first, second in combinations(options.models, 2):
        values[f"{first} + {second}"] = (values[first] + values[second]) / 2
    errors = 1000 * pd.DataFrame(values).sub(data.table.labels[split.validation], axis=0).abs()
    gaps = errors.sub(errors[options.models[0]], axis=0)
    table = {"meV/atom": errors.mean(), "gap": gaps.mean(), "margin": INTERVAL_STDS * gaps.sem()}
    print(pd.DataFrame(table).to_string(float_format="%.2f"))


if __name__ == "__main__":
    main()
