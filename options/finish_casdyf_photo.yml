# The short run that follows tune_casdyf_photo.yml: see docs/photo-weights.md.
#   casdyf train -opt options/finish_casdyf_photo.yml --auto_resume
_base_: train_casdyf_photo.yml
name: casdyf_photo_finished

datasets:
  train_veil:  # thin, bright haze whose target is the photo as it is. Without it, such haze is cleared too far.
    name: veil
    type: SyntheticHazeDataset
    dataroot_gt: datasets/clear_photos
    split: all_but_last_4
    airlight: [0.8, 1.0]
    beta: [0.15, 0.8]
    gt_size: 128
    image_scale: 0.6  # for photos of 384 pixels
    use_hflip: true
    batch_size_per_gpu: 3

network_g:
  chroma_noise: 9
  exact_borders: true

path:
  pretrain_network_g: experiments/casdyf_photo_tuned/models/net_g_latest.pth
  strict_load_g: false  # it was saved with other settings

train:
  total_iter: 250
  warmup_iter: 20
  optim_g:
    lr: !!float 1e-4
  pixel_opt:
    boldness: 0.15
    contrast_weight: 0.25
    extra_contrast: 1.15
    crush_weight: 22
  ema_decay: 0.98
