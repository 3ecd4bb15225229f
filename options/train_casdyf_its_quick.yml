# The paper's network and loss on ITS's haze, trained in far fewer steps. docs/short-recipe.md has the measurements.
#   casdyf train -opt options/train_casdyf_its_quick.yml --auto_resume [--minutes 20]
# It was chosen on narrow networks. At this width it has been scored after 3,600 steps, and not at this length.
_base_: train_casdyf_nyu.yml
name: casdyf_its_quick

datasets:
  train:
    # BatchNorm's statistics settle on crops. Then they are frozen, and the network sees whole scenes, as in a test.
    iters: [1500, 12000, 4500, 2000]
    image_scales: [0.25, 0.25, 0.5, 1]
    gt_sizes: [96, [112, 152], [228, 308], [460, 620]]
    mini_batch_sizes: [16, 16, 4, 1]
    frozen_batch_norm: [false, true, true, true]
  val_2:
    name: SOTS-indoor  # one of test_sets, rebuilt from NYU-Depth-v2
    type: SyntheticHazeDataset
    dataroot_gt: datasets/NYU/nyu_depth_v2_labeled.mat
    dataroot_depth: ~
    border: 10
    sots_indoor: only
    airlight: [1.0, 1.0]
    beta: [0.6, 1.5]
    beta_draw: even
    hazes_per_image: 10

train:
  total_iter: 20000
  warmup_iter: 30  # --minutes scales this too
  optim_g:
    type: SOAP
    lr: !!float 2e-3
    betas: [0.9, 0.99]
    eps: !!float 1e-12
    max_precondition_dim: 512
    precondition_frequency: 30  # on a GPU, renewing the bases takes as long as several steps
  scheduler:
    type: ConstantThenLinearLR
    decay_share: 0.5
    eta_min: !!float 2e-4  # the full-size scenes come last, and the EMA does the rest
  zero_init: ['heads.*']  # so the network starts by returning its input
  clip_grad_norm: 1
  ema_decay: 0.98

val:
  val_freq: 5000

logger:
  print_freq: 50
  save_checkpoint_freq: 1000
  keep_checkpoints: 3
