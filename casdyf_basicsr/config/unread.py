"""Keys that are valid by themselves, but that nothing would read beside the other options."""

from collections.abc import Iterator

from ..data.settings import HazeSettings, LoaderSettings
from ..models.options import DehazeOptions
from ..utils.marks import Mark, keys_marked


def unread_in_set(key: str, settings: LoaderSettings) -> Iterator[str]:
    """Yield a message for each key of `datasets.KEY` that has no effect there. A default value may stand anywhere."""
    reasons: dict[str, str] = {}
    if not settings.is_training:
        for (name,) in keys_marked(type(settings), Mark.ONLY_IN_TRAINING):
            reasons[name] = "it is for training sets, and this one is scored on whole images"
    elif key != "train":
        reasons["dataset_enlarge_ratio"] = "epochs are counted in datasets.train"
    if getattr(settings, "haze", None) == "realistic":
        reasons.pop("gt_size", None)
        reasons |= dict.fromkeys(("image_scale", "image_scales", "beta_draw"), "it is for haze: simple")
    if isinstance(settings, HazeSettings) and getattr(settings, "dataroot_gt", None) is None:
        reasons |= dict.fromkeys(("filename_tmpl", "filename_tmpl_gt", "check_swapped"), "there is no dataroot_gt")
    for name in settings.changed_keys():
        if name in reasons:
            yield f"datasets.{key}.{name} would have no effect: {reasons[name]}"


def unread_in_training(options: DehazeOptions) -> Iterator[str]:
    """Yield a message for each key of a checked training file that has no effect."""
    if options.network_d is None:
        unread = [f"path.{key}" for key in ("pretrain_network_d", "param_key_d") if getattr(options.path, key)]
        unread += [f"train.{key}" for key in options.training.changed_keys() if key.startswith("net_d_")]
        yield from (f"{key} would have no effect: there is no network_d" for key in unread)
    if options.training.cuda_graph is True and len(options.training.optimizers) > 1:
        yield "train.cuda_graph: a graph can't record networks that take turns. Set it to auto"
