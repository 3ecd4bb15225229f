# GridDehazeNet on ITS, with its authors' optimiser, schedule, batch and crop.
# They also add 0.04 of a VGG-16 perceptual loss, which this file leaves out. docs/losses.md shows how to add one.
_base_: ../train_casdyf_its.yml
name: griddehazenet_its

datasets:
  train:
    gt_size: 240
    batch_size_per_gpu: 18

network_g:
  _delete_: true
  type: GridDehazeNet

train:
  total_iter: 77800  # 100 epochs
  optim_g:
    lr: !!float 1e-3
  scheduler:
    _delete_: true
    type: MultiStepLR
    milestones: [15560, 31120, 46680, 62240]
    gamma: 0.5
  pixel_opt:
    _delete_: true
    type: MSELoss
    loss_weight: 0.5  # their smooth L1, for errors below 1
  clip_grad_norm: ~
