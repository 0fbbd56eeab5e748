"""`eform train` with one part of the recipe taken out: python benchmarks/without.py PART key=value

These are not settings of eform, since it is better with each of them.
"""

import sys

import torch

from eform.cli.train import main as train
from eform.network.eform import Network
from eform.training.optim.optimizer import MuonAdamW

WEIGHTS = {"angles": "angle_out", "state": "state_in", "table": "table_embedding"}


def hold_at_zero(part: str) -> None:
    build = Network.__init__

    def build_without(network: Network, *arguments: object) -> None:
        build(network, *arguments)
        for name, weight in network.named_parameters():
            if part in name:
                weight.data.zero_()
                weight.register_hook(torch.zeros_like)

    Network.__init__ = build_without


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in (*WEIGHTS, "muon"):
        sys.exit(f"{__doc__}\nParts: {', '.join(WEIGHTS)}, muon")
    if sys.argv[1] == "muon":
        MuonAdamW._muon = MuonAdamW._adam
    else:
        hold_at_zero(WEIGHTS[sys.argv[1]])
    sys.exit(train(sys.argv[2:]))
