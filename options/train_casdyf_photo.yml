# PhotoNet on synthetic haze over any folder of clear photos. It is the first of the runs that made the `photo` weights.
#   casdyf train -opt options/train_casdyf_photo.yml --auto_resume
# docs/photo-weights.md gives the other runs, describes the haze, and says how to fine-tune on pairs of your own.
name: casdyf_photo
model_type: DehazeModel
scale: 1
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: photos
    type: SyntheticHazeDataset
    dataroot_gt: datasets/clear_photos  # outdoor views without haze, of any size; a few hundred will do
    split: all_but_last_4
    haze: realistic
    airlight: [0.35, 1.0]
    beta: [0.2, 3.4]
    gt_size: 128  # the size that the network sees
    batch_size_per_gpu: 8
    num_worker_per_gpu: 0  # enough on a CPU; a GPU needs 8 or more
  val:
    name: unseen
    type: SyntheticHazeDataset
    dataroot_gt: datasets/clear_photos
    split: last_4
    haze: realistic
    airlight: [0.35, 1.0]
    beta: [0.2, 3.4]
    gt_size: 128
    hazes_per_image: 16

network_g:
  type: PhotoNet

train:
  total_iter: 8000
  warmup_iter: 100
  optim_g:
    type: AdamW
    lr: !!float 2e-3
    betas: [0.9, 0.99]
    weight_decay: 0.02
  scheduler:
    type: CosineAnnealingRestartLR
    eta_min: !!float 1e-5
  pixel_opt:
    type: PhotoLoss
  clip_grad_norm: 0.5
  ema_decay: 0.995

val:
  val_freq: 1000
  metrics:
    psnr:
      type: calculate_dehaze_psnr

logger:
  print_freq: 100
  save_checkpoint_freq: 1000
  use_tb_logger: true
