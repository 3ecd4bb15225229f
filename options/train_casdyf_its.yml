# CasDyF-Net on RESIDE's Indoor Training Set, with the paper's recipe (43.21 dB on SOTS indoor in the paper).
#   python basicsr/train.py -opt options/train_casdyf_its.yml --auto_resume
# The other training files inherit from this one. docs/options.md lists every key.
name: casdyf_its  # writes to experiments/casdyf_its, under the working directory
model_type: DehazeModel
scale: 1
num_gpu: auto  # a GPU for each rank if there is one, else the CPU; several GPUs take torchrun
manual_seed: 0
# Validation sets of these names are test sets. Their curves are drawn, but they choose no net_g_best.pth,
# and their scenes are left out of training. A validation set of any other name chooses it.
test_sets: [SOTS-indoor, SOTS-outdoor, Haze4K, Dense-Haze, O-HAZE]

datasets:
  train:
    name: ITS
    type: PairedHazeDataset
    dataroot_lq: datasets/ITS/hazy  # 1_1_0.90179.png, ...
    dataroot_gt: datasets/ITS/clear  # 1.png, ...
    io_backend:
      type: disk  # or lmdb, with both roots built by `casdyf lmdb`
    gt_size: 256  # or [height, width]
    use_hflip: true
    use_rot: false
    batch_size_per_gpu: 8  # the paper's whole batch. On several GPUs, divide it by their number.
    num_worker_per_gpu: 8
  val:
    name: SOTS-indoor  # one of test_sets. Add a validation set of your own as val_2.
    type: PairedHazeDataset
    dataroot_lq: datasets/SOTS/indoor/hazy
    dataroot_gt: datasets/SOTS/indoor/gt  # 640×480 as downloaded; centre-cropped on loading
    io_backend:
      type: disk

network_g:
  type: CasDyFNet  # the paper's: width 32, with num_rmb 2. Pretrained weights bring their own settings.

path:
  pretrain_network_g: ~  # one of our checkpoints, or one of the authors' .pkl files
  strict_load_g: true
  resume_state: ~

train:
  total_iter: 1749000  # 1000 epochs of 13,990 images
  warmup_iter: -1
  optim_g:
    type: Adam
    lr: !!float 4e-4
    betas: [0.9, 0.999]
    weight_decay: 0
  scheduler:
    type: CosineAnnealingRestartLR  # one cosine over total_iter
    eta_min: !!float 1e-6
  pixel_opt:
    type: MultiScaleFrequencyLoss
    loss_weight: 1.0
    frequency_weight: 0.1
  clip_grad_norm: 0.001  # in the authors' code, though not in the paper
  ema_decay: 0  # the paper uses none; 0.999 is usual
  precision: auto  # ours: fp16 on a GPU. The authors train in fp32.
  sync_batch_norm: auto  # synchronises BatchNorm across GPUs, so that a divided batch keeps the recipe
  recompute: false  # true on a small card: the same gradient in far less memory
  micro_batches: 1  # more saves memory too, but BatchNorm then sees fewer images, which is another recipe

val:
  val_freq: 20000
  save_img: true
  max_saved_images: 8
  metrics:  # on a validation set of your own, the first one chooses net_g_best.pth
    psnr:
      type: calculate_dehaze_psnr
    ssim:
      type: calculate_dehaze_ssim
    ssim_paper:
      type: calculate_dehaze_ssim
      variant: paper

logger:
  print_freq: 200
  save_checkpoint_freq: 20000  # 75 MB each, with its state. SIGTERM and Ctrl-C save too.
  keep_checkpoints: ~  # a number deletes the older ones
  use_tb_logger: true
