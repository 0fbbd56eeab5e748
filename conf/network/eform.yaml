# eform's own network. Its settings are `model` and `graph`.
_target_: eform
