# Table VII: equal slices of the channels in the cascade's place (33.39 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table7_split

network_g:
  num_rmb: 1
  branching: split
