#!/usr/bin/env bash
# Everything that needs a GPU: bash scripts/gpu_trial.sh [STEPS]
# Run it where datasets/Dense-Haze is. Give each recipe the STEPS that take about 5 minutes.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
steps=${1:-3000}
options=$root/options/train_casdyf_densehaze.yml

python -m pytest -q "$root"/tests/{fast/test_backends.py,models/test_sync_batch_norm.py,archs/test_parity.py,models/test_train_step.py,models/test_soap.py,test_inference.py}
python "$root/scripts/bench_network.py" --json results/bench.json

# The log's "time (data)" gives each step's time and its wait for data.
larger_batch=(datasets:train:batch_size_per_gpu=8 datasets:train:gt_size=352 train:optim_g:lr=4e-4)
casdyf train -opt "$options" --force_yml name=trial_paper train:total_iter="$steps"
torchrun --standalone --nproc_per_node=1 -m basicsr.train -opt "$options" --launcher pytorch \
  --force_yml name=trial_larger_batch train:total_iter="$steps" "${larger_batch[@]}"

python "$root/scripts/check_precision.py" "$options" experiments/trial_larger_batch/models/net_g_latest.pth "${larger_batch[@]}"
