# The short recipe's first two stages, on the network and the scenes of paper.yml, in a fifth of its steps.
_base_: ../train_casdyf_its_quick.yml
name: narrow_quick

datasets:
  train:
    iters: [60, 140]
    image_scales: [0.25, 0.25]
    gt_sizes: [64, [112, 152]]
    mini_batch_sizes: [8, 2]
    frozen_batch_norm: [false, true]
    num_worker_per_gpu: 0
  val: {image_scale: 0.25}
  val_2: ~
network_g: {width: 8, num_rmb: 1}
train: {total_iter: 200, ema_decay: 0.9, optim_g: {precondition_frequency: 10}}
val: {val_freq: 50, save_img: false}
