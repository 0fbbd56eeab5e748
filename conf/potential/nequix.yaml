# pip install nequix; it downloads its weights on first use, unless model_path names a .nqx file.
name: Nequix-OAM-1
calculator:
  _target_: eform.labelling.nequix.Nequix
  model_name: nequix-oam-1
  model_path: null
  device: ${device}
