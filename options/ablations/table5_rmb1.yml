# Table V: one RMB on each branch (35.39 dB in the paper). Tables VI and VII compare with this one.
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table5_rmb1

network_g:
  num_rmb: 1
