# EDSR's baseline size at scale 1, with the ITS data and recipe.
_base_: ../train_casdyf_its.yml
name: edsr_its

network_g:
  _delete_: true
  type: EDSR
  num_in_ch: 3
  num_out_ch: 3
  upscale: 1
  img_range: 1.0  # its default of 255 leaves float16 little room
