"""The crystal record, its checks, its symmetry and its neighbours."""
