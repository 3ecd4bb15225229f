# A narrow CasDyF-Net on synthetic haze, small enough for two CPU cores.
# `casdyf demo` writes the photos, copies this file to datasets/casdyf_demo/train_demo.yml and runs that copy.
# docs/first-experiment.md builds a small comparison on it.
name: casdyf_demo
model_type: DehazeModel
manual_seed: 0

datasets:
  train:
    type: SyntheticHazeDataset  # adds haze to clear photos as it loads them
    dataroot_gt: datasets/casdyf_demo/train
    airlight: [0.7, 1.0]  # the range of the haze's brightness
    gt_size: 64  # each step trains on crops of this side
    use_hflip: true  # mirror at random
    use_rot: true  # flip and transpose at random
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
  val:
    name: unseen
    type: SyntheticHazeDataset
    dataroot_gt: datasets/casdyf_demo/unseen
    airlight: [0.7, 1.0]
    hazes_per_image: 8

network_g:
  type: CasDyFNet
  width: 16  # half the paper's

train:  # with the defaults: the paper's loss, Adam, and a cosine schedule
  total_iter: 150  # steps
  optim_g:
    lr: 1e-3
  clip_grad_norm: 0.001  # as the authors do

val:
  val_freq: 50

logger:
  print_freq: 10
