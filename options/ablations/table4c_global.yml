# Table IV (c): global fusion only (30.61 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table4c_global

network_g:
  num_rmb: 0
  local_fusion: false
