# Table V: three RMBs on each branch (35.59 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table5_rmb3

network_g:
  num_rmb: 3
