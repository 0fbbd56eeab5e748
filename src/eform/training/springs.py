"""The released import path of `eform.labelling.springs`."""

from eform.labelling.springs import *  # noqa: F403
