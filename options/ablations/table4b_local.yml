# Table IV (b): local fusion only (33.80 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table4b_local

network_g:
  num_rmb: 0
  global_fusion: false
