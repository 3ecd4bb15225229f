# Table VI: a residual block in the RMB's place (34.39 dB in the paper). Our reading: docs/paper.md.
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table6_rb

network_g:
  num_rmb: 1
  refiner: rb
