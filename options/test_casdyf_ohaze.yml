# Scores the final weights of train_casdyf_ohaze.yml.
_base_: test_casdyf_its.yml
name: casdyf_ohaze

datasets:
  test:
    name: O-HAZE
    dataroot_lq: datasets/O-HAZE/hazy
    dataroot_gt: datasets/O-HAZE/GT
    split: last_5

path:
  pretrain_network_g: experiments/casdyf_ohaze/models/net_g_latest.pth
