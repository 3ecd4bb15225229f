# Scores the final weights of train_casdyf_densehaze.yml.
_base_: test_casdyf_its.yml
name: casdyf_densehaze

datasets:
  test:
    name: Dense-Haze
    dataroot_lq: datasets/Dense-Haze/hazy
    dataroot_gt: datasets/Dense-Haze/GT
    split: last_5

path:
  pretrain_network_g: experiments/casdyf_densehaze/models/net_g_latest.pth
