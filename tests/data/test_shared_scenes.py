"""A test set's scenes stay out of training, whichever of the two sets has clear images."""

import pytest
from support import hazed, save, scene, write_its
from tiny_runs import start

from casdyf_basicsr.data import PairedHazeDataset, SyntheticHazeDataset
from casdyf_basicsr.data.likeness import shared_scenes

KINDS = {
    "pairs": (PairedHazeDataset, {"dataroot_lq": "hazy", "dataroot_gt": "clear"}),
    "hazy photos": (PairedHazeDataset, {"dataroot_lq": "hazy"}),
    "clear photos": (PairedHazeDataset, {"dataroot_lq": "clear"}),
    "synthetic": (SyntheticHazeDataset, {"dataroot_gt": "clear"}),
}


def open_set(kind, folder, seeds, size):
    for number, seed in enumerate(seeds):
        save(f"{folder}/clear/{number}.png", scene(seed, *size))
        save(f"{folder}/hazy/{number}_1.jpg", hazed(scene(seed, *size)), quality=95)
    dataset, roots = KINDS[kind]
    return dataset({key: f"{folder}/{root}" for key, root in roots.items()} | {"phase": "val"})


@pytest.mark.parametrize(
    ("training_kind", "test_kind", "name"),
    [
        ("pairs", "pairs", "1.png"),
        ("pairs", "hazy photos", "1.png"),
        ("pairs", "clear photos", "1.png"),
        ("pairs", "synthetic", "1.png"),
        ("hazy photos", "pairs", "1_1.jpg"),
        ("hazy photos", "hazy photos", "1_1.jpg"),
        ("clear photos", "pairs", "1.png"),
        ("clear photos", "synthetic", "1.png"),
        ("synthetic", "pairs", "1.png"),
        ("synthetic", "clear photos", "1.png"),
    ],
)
def test_a_shared_scene_is_found_in_any_mix_of_sets(training_kind, test_kind, name):
    training = open_set(training_kind, "train", (1, 2, 3), (48, 64))
    test = open_set(test_kind, "test", (2, 99), (60, 80))
    assert shared_scenes(training, test) == {name}
    training.leave_out({name})
    assert len(training) == 2
    assert not shared_scenes(training, test)


@pytest.mark.slow
def test_the_photos_of_a_test_set_without_clear_images_are_left_out_of_train_real(monkeypatch):
    write_its()
    for number in range(3):
        save(f"real/{number}.png", hazed(scene(10 + number)))
    save("fog/renamed.png", hazed(scene(11)))
    seen = set()
    get_item = PairedHazeDataset.__getitem__

    def recording(dataset, index):
        if dataset.settings.name == "real":
            seen.add(dataset.pairs[index][0])
        return get_item(dataset, index)

    monkeypatch.setattr(PairedHazeDataset, "__getitem__", recording)
    loading = "gt_size: 16, batch_size_per_gpu: 2, num_worker_per_gpu: 0"
    start(
        "model_type=MeanTeacherModel",
        f"datasets:train_real={{type: PairedHazeDataset, name: real, dataroot_lq: real, {loading}}}",
        "datasets:val={type: PairedHazeDataset, name: fog, dataroot_lq: fog}",
        "val:metrics=[crushed]",
        "test_sets=[fog]",
    )
    assert seen == {"0.png", "2.png"}
