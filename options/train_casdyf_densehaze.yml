# Dense-Haze, with the paper's recipe and split (17.56 dB in the paper).
_base_: train_casdyf_its.yml
name: casdyf_densehaze

datasets:
  train:
    name: Dense-Haze-train
    dataroot_lq: datasets/Dense-Haze/hazy
    dataroot_gt: datasets/Dense-Haze/GT
    split: all_but_last_5
    gt_size: [600, 800]
    batch_size_per_gpu: 2
    num_worker_per_gpu: 4
    keep_decoded: true
  val:
    name: Dense-Haze
    dataroot_lq: datasets/Dense-Haze/hazy
    dataroot_gt: datasets/Dense-Haze/GT
    split: last_5

train:
  total_iter: 125000  # 5000 epochs of 50 images
  optim_g:
    lr: !!float 2e-4

val:
  val_freq: 2500

logger:
  save_checkpoint_freq: 5000
