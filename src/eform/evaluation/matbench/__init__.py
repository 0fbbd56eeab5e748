"""Matbench `mp_e_form`: scores, the report and the submission."""
