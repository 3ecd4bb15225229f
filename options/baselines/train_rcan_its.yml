# RCAN at scale 1, with the ITS data and recipe. Its size is ours: 4 groups of 8 blocks, not 10 of 20.
_base_: ../train_casdyf_its.yml
name: rcan_its

network_g:
  _delete_: true
  type: RCAN
  num_in_ch: 3
  num_out_ch: 3
  num_group: 4
  num_block: 8
  upscale: 1
  img_range: 1.0  # its default of 255 leaves float16 little room
