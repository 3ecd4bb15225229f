# Table VII: an ordinary convolution in the dynamic filter's place (34.31 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table7_conv

network_g:
  num_rmb: 1
  branching: conv
