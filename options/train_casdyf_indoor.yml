# The weights named `indoor`: a narrow CasDyF-Net, trained briefly on a CPU. See docs/short-recipe.md.
#   casdyf train -opt options/train_casdyf_indoor.yml --auto_resume
_base_: train_casdyf_its_quick.yml
name: casdyf_indoor

datasets:
  train:
    # Haze like SOTS indoor's, which is far quicker to learn than ITS's wider range.
    airlight: [0.95, 1.0]
    beta: [0.5, 1.6]
    beta_draw: uniform
    iters: [250, 2450, 900, 200]
    mini_batch_sizes: [4, 2, 1, 1]
    num_worker_per_gpu: 0
  val_2: ~

network_g:
  width: 16
  num_rmb: 1

train:
  total_iter: 3800
  optim_g:
    precondition_frequency: 10

logger:
  save_checkpoint_freq: 200
