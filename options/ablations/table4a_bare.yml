# Table IV (a): no RMB, no local fusion, no global fusion (31.58 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table4a_bare

network_g:
  num_rmb: 0
  local_fusion: false
  global_fusion: false
