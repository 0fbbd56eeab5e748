"""The released import path of `eform.model.native.bf16`."""

import sys

from eform.model.native.bf16 import kernel, network, topology

for _module in (kernel, network, topology):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
