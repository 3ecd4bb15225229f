# Adapts a trained CasDyF-Net to a folder of your own hazy photos, which need no clear partners. See docs/real-haze.md.
#   casdyf train -opt options/adapt_casdyf.yml --auto_resume
# These values are a starting point, and have not been tuned.
_base_: train_casdyf_ots.yml  # its pairs stay in every batch
name: adapt_casdyf
model_type: MeanTeacherModel

datasets:
  train:
    iters: [5000]
    frozen_batch_norm: [true]  # or pairs and photos would each be normalised by their own statistics
  train_real:
    name: real
    type: PairedHazeDataset
    dataroot_lq: datasets/hazy_photos
    gt_size: 256
    crop_share: 0.4
    use_hflip: true
    batch_size_per_gpu: 8

network_g:
  _delete_: true  # the weights tell its size
  type: CasDyFNet

path:
  pretrain_network_g: experiments/casdyf_ots/models/net_g_latest.pth  # or the authors' .pkl file

train:
  total_iter: 5000
  optim_g:
    lr: !!float 5e-5
  added_noise: 0.01
  ema_decay: 0.999  # the teacher

val:
  val_freq: 1000

logger:
  save_checkpoint_freq: 1000
