# The short recipe (docs/short-recipe.md) on Dense-Haze, in a few minutes on a GPU.
_base_: train_casdyf_densehaze.yml
name: casdyf_densehaze_quick

datasets:
  train:
    iters: [100, 550, 250, 100]
    image_scales: [0.25, 0.25, 0.5, 1]
    gt_sizes: [192, [300, 400], [600, 800], [1200, 1600]]
    mini_batch_sizes: [8, 2, 1, 1]
    frozen_batch_norm: [false, true, true, true]

train:
  total_iter: 1000
  warmup_iter: 30
  optim_g: {type: SOAP, lr: 2e-3, betas: [0.9, 0.99], eps: 1e-12, max_precondition_dim: 512, precondition_frequency: 30}
  scheduler: {type: ConstantThenLinearLR, decay_share: 0.5, eta_min: 2e-4}
  zero_init: ['heads.*']
  clip_grad_norm: 1
  ema_decay: 0.98

val:
  val_freq: 1000

logger:
  print_freq: 50
  save_checkpoint_freq: 500
