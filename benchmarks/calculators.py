"""The ASE calculators that the checks of potentials compare."""

from functools import cache
from typing import Any

import eform

PEERS = ("CHGNet", "SevenNet-0")


@cache
def calculator(name: str) -> Any:
    """A peer, or else an eform model."""
    if name == "CHGNet":
        from chgnet.model import CHGNet, CHGNetCalculator

        return CHGNetCalculator(CHGNet.load(model_name="0.3.0", verbose=False), use_device="cpu")
    if name == "SevenNet-0":
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator("7net-0", device="cpu")
    return eform.Calculator(name)
