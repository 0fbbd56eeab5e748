"""What the tests of `eform screen` share."""

from support import ROOT

REFERENCE = ROOT / "examples/reference.extxyz"
SCREEN = ["screen", "in.extxyz", "--relax", "--reference", str(REFERENCE), "--model=matbench"]
