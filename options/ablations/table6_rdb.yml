# Table VI: a residual dense block in the RMB's place (34.43 dB in the paper). Our reading: docs/paper.md.
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table6_rdb

network_g:
  num_rmb: 1
  refiner: rdb
