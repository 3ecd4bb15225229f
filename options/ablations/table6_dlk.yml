# Table VI: a decomposed large kernel in the RMB's place (35.13 dB in the paper). Our reading: docs/paper.md.
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table6_dlk

network_g:
  num_rmb: 1
  refiner: dlk
