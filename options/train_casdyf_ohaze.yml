# O-HAZE, with the paper's recipe and split (25.44 dB in the paper).
# The authors' preprocessing is unpublished. Ours is none: the images are used at their own size.
_base_: train_casdyf_densehaze.yml
name: casdyf_ohaze

datasets:
  train:
    name: O-HAZE-train
    dataroot_lq: datasets/O-HAZE/hazy  # rename "# O-HAZY NTIRE 2018", or give that name in quotes
    dataroot_gt: datasets/O-HAZE/GT
  val:
    name: O-HAZE
    dataroot_lq: datasets/O-HAZE/hazy
    dataroot_gt: datasets/O-HAZE/GT

train:
  total_iter: 100000  # 5000 epochs of 40 images

val:
  val_freq: 5000
