# Table V: two RMBs, which is the default network (35.73 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table5_rmb2

network_g:
  num_rmb: 2
