# Trains the `photo` weights further: see docs/photo-weights.md. It suits a GPU.
#   casdyf train -opt options/tune_casdyf_photo.yml --auto_resume
_base_: train_casdyf_photo.yml
name: casdyf_photo_tuned
manual_seed: 2

datasets:
  train:
    hazes_per_image: 1000
    batch_size_per_gpu: 40
    num_worker_per_gpu: 3

network_g:
  chroma_noise: 8

path:
  pretrain_network_g: experiments/casdyf_photo_bolder/models/net_g_latest.pth
  strict_load_g: false  # it was saved without chroma_noise

train:
  total_iter: 2000
  precision: fp32
  optim_g:
    lr: !!float 1e-3
  pixel_opt:
    boldness: 0.25
    contrast_weight: 0.25
    extra_contrast: 1.0
    crush_weight: 3
