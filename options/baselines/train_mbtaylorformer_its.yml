# MB-TaylorFormer-L on ITS, with its authors' option file. Their file for B has the same recipe, from earlier weights.
_base_: ../train_casdyf_its.yml
name: mbtaylorformer_its

datasets:
  train:
    use_rot: true
    batch_size_per_gpu: 8  # their whole batch

network_g:
  _delete_: true
  type: MBTaylorFormer
  size: L

train:
  total_iter: 500000
  optim_g:
    type: AdamW
    lr: !!float 2e-4
    weight_decay: !!float 1e-4
  scheduler:  # constant, and then a cosine
    periods: [200000, 300000]
    eta_mins: [!!float 2e-4, !!float 1e-5]
  pixel_opt:
    _delete_: true
    type: L1Loss
  clip_grad_norm: 0.01
  precision: fp32
  # They have one image on each of 8 GPUs, and the gradient here is the same. On 2, 4 or 8 GPUs, divide both
  # batch_size_per_gpu and micro_batches by that number. So on 8, set batch_size_per_gpu: 1 and micro_batches: 1.
  micro_batches: 8
