"""Running a case as a user would: from an option file, through BasicSR's pipeline."""

from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
import yaml
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, MODEL_REGISTRY
from torch import distributed

from casdyf_basicsr.host.entry_points import run_pipeline
from casdyf_basicsr.models import DehazeModel

from .cases import STEPS
from .networks import DrawnNetwork
from .plain import GAN_WEIGHT, SEED, own_loss


class NoisePairs(torch.utils.data.Dataset):
    def __init__(self, opt):
        self.opt = opt

    def __len__(self):
        return 20 if self.opt["phase"] == "train" else 1

    def __getitem__(self, index):
        side = self.opt["gt_size"]
        clear, haze = torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(index))
        return {"lq": 0.6 * clear + 0.4 * haze, "gt": clear, "lq_path": f"{index}.png"}


def train(case, name, resume_state=None):
    """Train in `experiments/NAME`. Return the batches that this rank was fed."""
    rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    batches = []

    class Recorded(DehazeModel):
        def feed_data(self, data):
            if self.steps_done + 1 == case.spoilt_step and rank == ranks - 1:
                data["lq"][-1, 0, 0, 0] = torch.nan
            batches.append(data)
            super().feed_data(data)

    class OwnMethod(Recorded):
        def __init__(self, opt):
            super().__init__(opt)
            self.register_buffer("brightness", torch.ones(()))

        def compute_losses(self, batch):
            losses = super().compute_losses(batch)
            losses["l_own"], self.brightness = own_loss(self.output[-1], batch["lq"], self.brightness)
            return losses

    file = Path(f"{name}_{rank}.yml")
    file.write_text(yaml.safe_dump(_options(case) | {"name": name, "path": {"resume_state": resume_state}}))
    with ExitStack() as stack:
        stack.enter_context(patch.dict(ARCH_REGISTRY._obj_map, DrawnNetwork=DrawnNetwork))
        stack.enter_context(patch.dict(DATASET_REGISTRY._obj_map, NoisePairs=NoisePairs))
        stack.enter_context(patch.dict(MODEL_REGISTRY._obj_map, Drawn=OwnMethod if case.own_method else Recorded))
        run_pipeline(["-opt", str(file), "--launcher", "pytorch" if ranks > 1 else "none"], is_train=True)
    return batches


def _options(case):
    train_set = {"type": "NoisePairs", "gt_size": 8, "num_worker_per_gpu": 0, **case.stages}
    options = {
        "model_type": "Drawn",
        "num_gpu": 0,
        "manual_seed": SEED,
        "datasets": {"train": train_set, "val": {"type": "NoisePairs", "gt_size": 8}},
        "network_g": {"type": "DrawnNetwork", "layers": case.layers},
        "train": {"total_iter": STEPS, "pixel_opt": {"type": "MSELoss"}, **case.train},
        "val": {"val_freq": 4, "metrics": ["psnr"]},
        "logger": {"save_checkpoint_freq": case.resumed_at, "use_tb_logger": False},
    }
    if case.critic:
        options["network_d"] = {"type": "DrawnNetwork", "layers": case.critic}
        options["train"]["gan_opt"] = {"type": "GANLoss", "gan_type": "lsgan", "loss_weight": GAN_WEIGHT}
    return options
