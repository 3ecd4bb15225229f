# SwinIR's lightweight size at scale 1, with the ITS data and recipe.
_base_: ../train_casdyf_its.yml
name: swinir_its

network_g:
  _delete_: true
  type: SwinIR
  upscale: 1
  upsampler: ''
  window_size: 8
  embed_dim: 60
  depths: [6, 6, 6, 6]
  num_heads: [6, 6, 6, 6]
  mlp_ratio: 2
  img_size: 64
