# gUNet-B on ITS, with the settings of its authors' script. For T and S they use a batch of 128 and a learning rate of 1.6e-3.
# They also freeze BatchNorm for the last fifth of the run, lower the weight decay along a cosine, and move some crops to
# an edge. This file does none of those. Their learning rate changes once an epoch, and ours at every step.
_base_: ../train_casdyf_its.yml
name: gunet_its

datasets:
  train:
    use_rot: true
    batch_size_per_gpu: 64  # their whole batch

network_g:
  _delete_: true
  type: GUNet
  size: B

train:
  total_iter: 256000  # 1000 epochs of 16,384 crops
  warmup_iter: 12800  # 50 epochs
  optim_g:
    type: AdamW
    lr: !!float 8e-4
    weight_decay: 0.01
  scheduler:
    eta_min: !!float 8e-6  # a hundredth of the learning rate
  pixel_opt:
    _delete_: true
    type: L1Loss
    loss_weight: 2  # they take it on images in [-1, 1]
  clip_grad_norm: ~
  precision: auto  # float16 on a GPU, as theirs
  # Their BatchNorm sees a quarter of the batch on each of 4 GPUs. On 2 or 4 GPUs, divide both batch_size_per_gpu and
  # micro_batches by that number. So on 4, set batch_size_per_gpu: 16 and micro_batches: 1.
  micro_batches: 4
