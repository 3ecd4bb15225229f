# Scores the final weights of train_casdyf_haze4k.yml.
_base_: test_casdyf_its.yml
name: casdyf_haze4k

datasets:
  test:
    name: Haze4K
    dataroot_lq: datasets/Haze4K/test/haze
    dataroot_gt: datasets/Haze4K/test/gt

path:
  pretrain_network_g: experiments/casdyf_haze4k/models/net_g_latest.pth
