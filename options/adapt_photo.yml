# Adapts the `photo` weights to a folder of your own hazy photos, which need no clear partners. See docs/real-haze.md.
#   casdyf train -opt options/adapt_photo.yml --auto_resume
_base_: train_casdyf_photo.yml  # its synthetic pairs, from datasets/clear_photos, stay in every batch
name: adapt_photo
model_type: MeanTeacherModel

datasets:
  train_real:
    name: real
    type: PairedHazeDataset
    dataroot_lq: datasets/hazy_photos
    gt_size: 128
    crop_share: 0.6  # the network judges haze from the whole view
    use_hflip: true
    batch_size_per_gpu: 8

path:
  pretrain_network_g: photo

train:
  total_iter: 300
  warmup_iter: 20
  optim_g:
    lr: !!float 2e-4
  pixel_opt:  # as in the last steps that made the weights, or the pairs would pull them back
    boldness: 0.75
    contrast_weight: 0.17
  ema_decay: 0.98  # the teacher

val:
  val_freq: 100

logger:
  print_freq: 50
  save_checkpoint_freq: 100
