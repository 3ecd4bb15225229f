# RIDNet, with the ITS data and recipe.
_base_: ../train_casdyf_its.yml
name: ridnet_its

network_g:
  _delete_: true
  type: RIDNet
  in_channels: 3
  mid_channels: 64
  out_channels: 3
  img_range: 1.0  # its default of 255 leaves float16 little room
