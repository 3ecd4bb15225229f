# Table VII: four branches at falling resolutions (34.15 dB in the paper). Our reading: docs/paper.md.
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table7_resolution

network_g:
  num_rmb: 1
  branching: resolution
