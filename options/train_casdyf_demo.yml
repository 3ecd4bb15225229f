# A narrow CasDyF-Net on synthetic haze, small enough for two CPU cores.
# `casdyf demo` writes the photos, copies this file to datasets/casdyf_demo/train_demo.yml and runs that copy.
# docs/first-experiment.md builds a small comparison on it.
name: casdyf_demo
model_type: DehazeModel
manual_seed: 0

datasets:
  train:
    type: SyntheticHazeDataset
    dataroot_gt: datasets/casdyf_demo/train
    airlight: [0.7, 1.0]
    gt_size: 64
    use_hflip: true
    use_rot: true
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
  width: 16

train:
  total_iter: 150
  optim_g:
    lr: !!float 1e-3
  clip_grad_norm: 0.001

val:
  val_freq: 50

logger:
  print_freq: 10
