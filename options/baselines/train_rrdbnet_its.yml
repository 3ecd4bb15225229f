# RRDBNet at scale 1, with the ITS data and recipe.
_base_: ../train_casdyf_its.yml
name: rrdbnet_its

network_g:
  _delete_: true
  type: RRDBNet
  num_in_ch: 3
  num_out_ch: 3
  scale: 1
