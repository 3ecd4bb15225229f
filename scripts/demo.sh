#!/usr/bin/env bash
# Sets up, then trains and scores a small CasDyF-Net. Arguments go to `casdyf demo`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bash "$root/scripts/setup.sh"
"${VENV:-$root/.venv}/bin/casdyf" demo "$@"
