# Haze4K, with the paper's recipe (35.73 dB in the paper).
_base_: train_casdyf_its.yml
name: casdyf_haze4k

datasets:
  train:
    name: Haze4K-train
    dataroot_lq: datasets/Haze4K/train/haze
    dataroot_gt: datasets/Haze4K/train/gt
  val:
    name: Haze4K
    dataroot_lq: datasets/Haze4K/test/haze
    dataroot_gt: datasets/Haze4K/test/gt

train:
  total_iter: 375000  # 1000 epochs of 3,000 images
