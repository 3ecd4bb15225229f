# Scores the final weights of train_casdyf_ots.yml.
_base_: test_casdyf_its.yml
name: casdyf_ots

datasets:
  test:
    name: SOTS-outdoor
    dataroot_lq: datasets/SOTS/outdoor/hazy
    dataroot_gt: datasets/SOTS/outdoor/gt

path:
  pretrain_network_g: experiments/casdyf_ots/models/net_g_latest.pth
