"""`map50`, and other metrics of a whole set, in `casdyf compare` and in validation."""

import contextlib
import io
import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from basicsr.utils.registry import METRIC_REGISTRY
from support import TORCHRUN, TWO_RANKS, casdyf, evaluate, read_csv, save, scene, shell, train
from torchvision.ops import box_convert

from casdyf_basicsr.metrics import detection
from casdyf_basicsr.metrics.choosing import open_metric
from casdyf_basicsr.metrics.detection.detector import load_detector
from casdyf_basicsr.metrics.scoring import Sample
from casdyf_basicsr.tools.compare import figure, scores
from casdyf_basicsr.utils.errors import CasdyfError

COCO = pytest.importorskip("pycocotools.coco", reason="needs the detection extra").COCO
COCOeval = pytest.importorskip("pycocotools.cocoeval").COCOeval

HEIGHT, WIDTH = 48, 64
CLASSES = {1: "person", 3: "car", 4: "motorcycle", 17: "cat"}
SPELT = {1: "Person", 3: "car", 4: "motorbike"}
"""As the labels have them."""


class KnownDetector:
    """Finds the boxes that it was given for a flat picture's grey level."""

    classes, hash = CLASSES, "known"

    def __init__(self):
        self.found, self.calls = {}, 0

    def __call__(self, rgb, device):
        self.calls += 1
        return np.array(self.found.get(rgb[0, 0, 0], []), float).reshape(-1, 6)


@pytest.fixture
def known(monkeypatch):
    detector = KnownDetector()
    monkeypatch.setattr(detection, "load_detector", lambda *_: detector)
    return detector


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(figure, "DPI", 20)
    monkeypatch.setattr(scores, "SET_RESAMPLES", 40)


@pytest.fixture(scope="module")
def tiny_detector(tmp_path_factory):
    """A DETR with random weights, in a folder."""
    import transformers

    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {f"{side}_{key}": x for side in ("encoder", "decoder") for key, x in (("layers", 1), ("ffn_dim", 16))}
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=12, init_std=0.3, id2label={0: "car", 1: "person"}, **sizes
    )
    folder = tmp_path_factory.mktemp("detector")
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    transformers.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(folder)
    return str(folder)


def flat(folder, name, level):
    save(f"{folder}/{name}.png", np.full((HEIGHT, WIDTH, 3), level, np.uint8))


def write(path, text):
    """As an editor on Windows saves it."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8-sig", newline="\r\n")


def write_voc(labels, names=SPELT, difficult=(), size=(WIDTH, HEIGHT)):
    """`labels` holds each image's rows of class and corners. VOC counts pixels from 1."""
    entry = "<object><name>{}</name><difficult>{:d}</difficult><bndbox>{}</bndbox></object>\n"
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    for image, rows in labels.items():
        objects = ""
        for row in rows:
            kind, left, top, right, bottom = row
            objects += entry.format(names[kind], row in difficult, corners.format(left + 1, top + 1, right, bottom))
        sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
        write(f"voc/{image}.xml", f"<annotation>{sides}\n{objects}</annotation>")
    return "voc"


def write_yolo(labels):
    write("yolo/data.yaml", yaml.safe_dump({"names": list(SPELT.values())}))
    for image, rows in labels.items():
        boxes = [(list(SPELT).index(kind), (x + r) / 2, (y + b) / 2, r - x, b - y) for kind, x, y, r, b in rows]
        lines = [f"{kind} {x / WIDTH} {y / HEIGHT} {w / WIDTH} {h / HEIGHT}\n" for kind, x, y, w, h in boxes]
        write(f"yolo/labels/val/{image}.txt", "".join(lines))
    return "yolo/labels/val"


def as_coco(number, kind, left, top, right, bottom):
    return {"image_id": number, "category_id": int(kind), "bbox": [left, top, right - left, bottom - top]}


def write_coco(labels, names=SPELT, crowds=()):
    rows = [(number, row) for number, own in enumerate(labels.values()) for row in own]
    content = {
        "info": {},
        "categories": [{"id": kind, "name": name} for kind, name in names.items()],
        "images": [
            {"id": number, "file_name": f"val2017/{name}.jpg", "width": WIDTH, "height": HEIGHT}
            for number, name in enumerate(labels)
        ],
        "annotations": [
            as_coco(number, *row) | {"id": id_, "area": 100, "iscrowd": int(row in crowds)}
            for id_, (number, row) in enumerate(rows, 1)
        ],
    }
    Path("coco.json").write_text(json.dumps(content))
    return "coco.json"


def by_pycocotools(labels, detections, names=SPELT, crowds=()):
    """The AP of each class and their mean, by pycocotools' usual steps."""
    found = [as_coco(n, x[0], *x[2:]) | {"score": x[1]} for n, own in enumerate(detections) for x in own]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(write_coco(labels, names, crowds))
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return [evaluation.stats[1], *evaluation.eval["precision"][0, :, :, 0, -1].mean(0)]


def random_set(known, seed, images=8):
    """Write hazy images, and give `known` hits, near misses, doubles and false alarms, with tied confidences."""
    generator, labels = np.random.default_rng(seed), {}
    for number in range(images):
        corners = generator.integers(0, 24, (5 * (number > 0), 2))
        boxes = np.hstack([corners, corners + generator.integers(6, 24, corners.shape)])
        labels[str(number)] = rows = [[int(generator.choice(list(SPELT))), *box] for box in boxes.tolist()]
        flat("hazy", number, number), flat("better", number, 100 + number)
        for level, spread in (number, 3), (100 + number, 1):
            known.found[level] = [
                [kind, round(generator.random(), 1), *(box + generator.uniform(-spread, spread, 4))]
                for kind, *box in [*rows, *rows[:2], [3, 30, 30, 40, 40], [17, 0, 0, 9, 9]]
            ]
    return labels


def compare(arguments):
    done = casdyf("compare", "-o", "out", "--device", "cpu", "--overwrite", "--no-costs", *arguments.split())
    assert done.exit_code == 0, done.output
    return done.stdout, {row["name"]: row for row in read_csv("out/summary.csv")}


def map50(labels, images, **arguments):
    metric = open_metric("map50", {"labels": labels, **arguments}, "metrics")
    pictures = {name: torch.full((3, HEIGHT, WIDTH), level / 255) for level, name in enumerate(images)}
    samples = [Sample(x, x, None, f"{name}.png", torch.device("cpu")) for name, x in pictures.items()]
    return metric.set_scores([metric.value(sample) for sample in samples])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write_labels", [write_voc, write_yolo, write_coco])
def test_ap_is_pycocotools_in_each_format(known, write_labels, seed):
    labels = random_set(known, seed)
    found = map50(write_labels(labels), labels)
    expected = by_pycocotools(labels, [known.found[level] for level in range(len(labels))])
    assert list(found) == ["map50", "map50/person", "map50/car", "map50/motorcycle"]
    assert list(found.values()) == pytest.approx(expected, abs=1e-12)
    assert 0.1 < found["map50"] < 0.9


def test_crowds_are_ignored_as_by_pycocotools_and_difficult_objects_as_in_voc(known):
    labels = random_set(known, 0)
    crowds = [rows[0] for rows in labels.values() if rows]
    expected = by_pycocotools(labels, [known.found[level] for level in range(len(labels))], crowds=crowds)
    assert list(map50("coco.json", labels).values()) == pytest.approx(expected, abs=1e-12)

    easy, hard, unseen = [3, 0, 0, 20, 20], [3, 30, 0, 60, 30], [3, 0, 30, 9, 40]
    folder = write_voc({"a": [easy, hard, unseen]}, difficult=[hard, unseen])
    known.found[0] = [[3, 0.9, *hard[1:]], [3, 0.5, *easy[1:]]]
    assert map50(folder, ["a"])["map50"] == pytest.approx(1)
    known.found[0].append([3, 0.8, 31, 1, 35, 5])  # within a crowd, this would be ignored
    assert map50(folder, ["a"])["map50"] == pytest.approx(0.5)


@pytest.mark.parametrize("hard", [[3, 30, 0, 50, 20], [3, 4, 0, 24, 20]], ids=["apart", "overlapping"])
def test_every_detection_whose_best_label_is_difficult_is_ignored(known, hard):
    easy = [3, 0, 0, 20, 20]
    folder = write_voc({"a": [easy, hard]}, difficult=[hard])
    on_hard = [[3, confidence, *hard[1:]] for confidence in (0.9, 0.8, 0.7)]
    known.found[0] = [*on_hard, [3, 0.5, *easy[1:]]]
    assert map50(folder, ["a"])["map50"] == pytest.approx(1)
    known.found[0] = on_hard  # even where they overlap the easy one enough, they don't find it
    assert map50(folder, ["a"])["map50"] == 0


def test_vocs_corners_count_from_1(known):
    corners = "<xmin>11</xmin><ymin>21</ymin><xmax>12</xmax><ymax>22</ymax>"
    write("voc/a.xml", f"<annotation><object><name>car</name><bndbox>{corners}</bndbox></object></annotation>")
    known.found[0] = [[3, 0.9, 10, 20, 12, 22]]
    assert map50("voc", ["a"])["map50"] == pytest.approx(1)


def test_a_yolo_polygon_counts_as_the_box_around_it(known):
    write("labels/classes.txt", "car")
    write("labels/a.txt", "0 0.25 0.5 0.5 0.25 0.75 0.75\n0 0.125 0.125 0.25 0.25\n")
    metric = open_metric("map50", {"labels": "labels"}, "metrics")
    picture = torch.zeros(3, HEIGHT, WIDTH)
    boxes = metric.boxes(metric.value(Sample(picture, picture, None, "a.png", torch.device("cpu"))))
    assert [box.corners for box in boxes] == [(16, 12, 48, 36), (0, 0, 16, 12)]


@pytest.mark.parametrize("folder", ["cvat", "cvat/obj_train_data"])
def test_lists_of_images_and_read_me_files_are_no_labels(known, folder):
    write("cvat/obj.names", "car\n")
    write("cvat/train.txt", "data/obj_train_data/train.png\n")
    write("cvat/obj_train_data/train.txt", "0 0.5 0.5 0.5 0.5\n")  # of an image called train
    known.found[0] = [[3, 0.9, 16, 12, 48, 36]]
    assert map50(folder, ["train"])["map50"] == pytest.approx(1)
    write(f"{folder}/README.dataset.txt", "Cars in fog\n")
    assert map50(folder, ["train"])["map50"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2 0.9", "a box needs four numbers"),
        ("labels/a.txt", "0 0.1 0.1 nan 0.1 0.4 0.5", "a box needs four numbers"),
        ("data.yaml", "names: [car]\nkpt_shape: [1, 2]", "its labels hold keypoints"),
    ],
)
def test_what_is_neither_box_nor_polygon_is_refused(known, file, text, message):
    write("labels/a.txt", "0 0.5 0.5 0.2 0.2 0.5 0.5")
    write(file, text)
    with pytest.raises(CasdyfError, match=f"Cannot read {file} .*{message}"):
        map50("labels", ["a"])


@pytest.mark.parametrize("write_labels", [write_coco, write_voc])
def test_boxes_in_fractions_are_refused_where_pixels_belong(known, write_labels):
    with pytest.raises(CasdyfError, match=r"The boxes in (coco\.json|voc) are fractions"):
        map50(write_labels({"a": [[3, 0.25, 0.25, 0.75, 0.75]]}), ["a"])


@pytest.mark.parametrize("width", ["null", '"wide"'])
def test_a_coco_image_needs_its_size(known, width):
    flat("hazy", "a", 0)
    file = Path(write_coco({"a": [[3, 0, 0, 9, 9]]}))
    file.write_text(file.read_text().replace(f'"width": {WIDTH}', f'"width": {width}'))
    with pytest.raises(CasdyfError, match=rf"coco\.json .* height of val2017/a\.jpg must be numbers, not {width} and"):
        compare("--hazy hazy --labels coco.json --metrics map50 levels")


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("motorbkie=", "unknown class 'motorbkie'; did you mean 'motorbike'"),
        ("1=car", r"yolo/data\.yaml.*unknown class '1'"),
        ("motorbike=motorcylce", "the detector has no such class.*did you mean 'motorcycle'"),
        ("car=person,car=", "'car' is given twice"),
        ({"Car": "person", "car": None}, "'car' is given twice"),
    ],
)
def test_an_entry_of_classes_that_would_do_nothing_is_refused(known, classes, message):
    with pytest.raises(CasdyfError, match=message):
        map50(write_yolo({"a": [[3, 0, 0, 9, 9]]}), ["a"], classes=classes)


@pytest.mark.parametrize("write_labels", [write_yolo, write_coco])
def test_a_listed_class_without_boxes_may_be_mapped(known, write_labels):
    known.found[0] = [[3, 0.9, 0, 0, 9, 9]]
    assert map50(write_labels({"a": [[3, 0, 0, 9, 9]]}), ["a"], classes="motorbike=")["map50"] == pytest.approx(1)


def test_a_stray_list_of_classes_is_never_used(known):
    known.found[0] = [[3, 0.9, 0, 0, 9, 9]]
    folder = write_yolo({"a": [[3, 0, 0, 9, 9]]})
    write("yolo/classes.txt", "cat\nperson\n")
    assert map50(folder, ["a"])["map50"] == pytest.approx(1)
    write("yolo/labels/classes.txt", "cat\nperson\n")
    with pytest.raises(CasdyfError, match=r"labels/classes\.txt and yolo/data\.yaml name the classes differently"):
        map50(folder, ["a"])
    Path("yolo/labels/classes.txt").unlink()
    Path("yolo/data.yaml").unlink()
    with pytest.raises(CasdyfError, match=r"class 1 has no name, since no classes\.txt lies in or beside"):
        map50(folder, ["a"])


def test_compare_says_where_the_class_names_came_from(known):
    output, _ = compare(f"--hazy hazy --labels {write_yolo(random_set(known, 0, 2))} --metrics map50 better")
    assert output.count("classes are from yolo/data.yaml") == 1


def test_classes_are_mapped_or_left_out_by_the_user_and_never_guessed_from_numbers(known):
    labels = random_set(known, 0)
    whole = map50(write_yolo(labels), labels)
    Path("yolo/data.yaml").unlink()
    with pytest.raises(CasdyfError, match=r"\d\.txt: class 1 has no name"):
        map50("yolo/labels/val", labels)
    found = map50("yolo/labels/val", labels, classes="0=person,1=,2=motorcycle")
    assert found["map50"] == pytest.approx((whole["map50/person"] + whole["map50/motorcycle"]) / 2)
    write("yolo/labels/val/classes.txt", "\n".join(SPELT.values()))
    assert map50("yolo/labels/val", labels) == whole


def test_compare_gives_ap_by_class_with_intervals_and_boxes_and_never_detects_twice(known):
    labels = random_set(known, 0)
    output, rows = compare(f"--hazy hazy --labels {write_voc(labels)} --metrics map50 better")
    for name, level in ("input", 0), ("better", 100):
        expected = by_pycocotools(labels, [known.found[level + number] for number in range(8)])
        assert [float(rows[name][f"map50{x}"]) for x in ("", "/person", "/car", "/motorcycle")] == pytest.approx(
            expected
        )
    gain = read_csv("out/differences.csv")[0]
    low, difference, high = (float(gain[key]) for key in ("low", "difference", "high"))
    assert 0 < low < difference == pytest.approx(float(rows["better"]["map50"]) - float(rows["input"]["map50"]))
    assert difference < high
    assert f"{difference:+.4f} [{low:+.4f}, {high:+.4f}]" in output
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count('<rect class="label"') == 3 * 2 * 5  # examples, pictures and labels
    assert '<rect class="right"' in page

    assert known.calls == 16
    labels["1"].pop()
    shutil.copytree("hazy", "moved")
    _, again = compare(f"--hazy moved --labels {write_yolo(labels)} better")
    assert again["better"]["map50"] != rows["better"]["map50"]
    assert known.calls == 16
    known.hash = "another detector"
    compare("--hazy moved --labels voc better")
    assert known.calls == 32


def test_only_the_sets_with_labels_are_scored_by_detection(known):
    write_voc(random_set(known, 0, 2))
    output, _ = compare("--hazy A=hazy --hazy B=better --labels A=voc --metrics map50,crushed levels")
    assert [bool(row["map50"]) for row in read_csv("out/summary.csv")] == [True, True, False, False]
    assert "B is not scored by map50" in output


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: write_voc({"1": [[3, 0, 0, 9, 9]]}, {3: "tram"}), r"voc/1\.xml: unknown class 'tram'"),
        (lambda: Path("voc/1.xml").unlink(), r"1\.png has no labels in voc"),
        (lambda: write_voc({"1": [[3, 70, 0, 90, 9]]}), r"1\.png, of 64×48: the car .* voc/1\.xml lies outside"),
        (lambda: write_voc({"1": [[3, 9, 0, 3, 9]]}), r"1\.png.*corners swapped"),
        (lambda: write_voc({"1": [[3, 0, np.nan, 3, 9]]}), r"Cannot read voc/1\.xml"),
        (lambda: write_voc({"1": []}, size=(HEIGHT, WIDTH)), r"1\.png is 64×48, but voc/1\.xml labels it at 48×64"),
        (lambda: write("voc/1.xml", "<annotation><obj"), r"Cannot read voc/1\.xml"),
        (lambda: flat("hazy", "night/1", 0), r"1\.png and night/1\.png would have the same labels"),
        (lambda: (flat("hazy", "night/5", 0), write_voc({"day/5": []})), r"night/5\.png has no labels"),
        (lambda: shutil.rmtree("voc"), "voc"),
    ],
)
def test_a_mistake_in_the_labels_is_named_before_anything_is_detected(known, mistake, message):
    write_voc(random_set(known, 0, 2))
    mistake()
    with pytest.raises(CasdyfError, match=message):
        compare("--hazy hazy --labels voc --metrics map50 levels")
    assert (known.calls, Path("out").exists()) == (0, False)


def test_a_box_that_overhangs_its_image_is_named_and_still_counts(known):
    flat("hazy", "a", 0)
    known.found[0] = [[3, 0.9, 40, 0, 64, 20]]
    output, rows = compare(f"--hazy hazy --labels {write_voc({'a': [[3, 40, 0, 70, 20]]})} levels")
    assert re.search(r"a\.png, .* reaches outside the image", output)
    assert float(rows["input"]["map50"]) == pytest.approx(1)


def test_what_is_missing_is_named(monkeypatch):
    flat("hazy", "a", 0)
    with pytest.raises(CasdyfError, match="map50 needs --labels"):
        compare("--hazy hazy --metrics map50 levels")
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(CasdyfError, match=r"\[detection\]"):
        compare(f"--hazy hazy --labels {write_voc({'a': []})} levels")


def detected_by_transformers(folder, images):
    from transformers import pipeline

    find = pipeline("object-detection", folder, device="cpu", model_kwargs={"use_kernels": False})
    return [find(str(image), threshold=0) for image in images]


def label_some_detections(folder):
    """Write five images, whose labels are half of what the detector finds. Return the labels and the detections."""
    images = [save(f"hazy/{number}.png", scene(number, HEIGHT, WIDTH)) for number in range(5)]
    detector = load_detector(folder, None)
    found = [detector(scene(number, HEIGHT, WIDTH), torch.device("cpu")).tolist() for number in range(5)]
    labels = {x.stem: [[int(row[0]), *row[2:]] for row in rows[::2]] for x, rows in zip(images, found, strict=True)}
    write_voc(labels, detector.classes)
    return labels, found


@pytest.mark.slow
def test_a_detector_in_a_folder_finds_what_transformers_pipeline_finds(tiny_detector):
    before = torch.get_rng_state()
    labels, found = label_some_detections(tiny_detector)
    assert torch.equal(torch.get_rng_state(), before)
    (expected,) = detected_by_transformers(tiny_detector, ["hazy/0.png"])
    assert [row[1] for row in found[0]] == pytest.approx([x["score"] for x in expected], abs=1e-4)
    assert np.array(found[0])[:, 2:] == pytest.approx(np.array([list(x["box"].values()) for x in expected]), abs=1)

    _, rows = compare(f"--hazy hazy --labels voc --detector {tiny_detector} --metrics map50 levels")
    assert 0 < float(rows["input"]["map50"]) == pytest.approx(by_pycocotools(labels, found, {0: "a", 1: "b"})[0])
    larger = load_detector(tiny_detector, 64)
    assert larger.hash != load_detector(tiny_detector, None).hash
    assert larger(scene(0, HEIGHT, WIDTH), torch.device("cpu")).tolist() != found[0]


@pytest.mark.slow
def test_a_detector_that_lacks_weights_is_refused(tiny_detector):
    from safetensors.torch import load_file, save_file

    file = Path(shutil.copytree(tiny_detector, "headless"), "model.safetensors")
    save_file({key: x.clone() for key, x in load_file(file).items() if "bbox" not in key}, file)
    with pytest.raises(CasdyfError, match=r"headless: it has no weights for bbox"):
        load_detector("./headless", None)


def find_what_is_bright(heeds_mask, pixel_values, pixel_mask=None):
    """A perfect detector. If it heeds a mask, as DETR does and RT-DETR doesn't, it measures the unpadded part alone."""
    bright = pixel_values[0, 0] > 1
    height, width = bright.shape
    if heeds_mask and pixel_mask is not None:
        height, width = pixel_mask[0, :, 0].sum(), pixel_mask[0, 0].sum()
    rows, columns = bright.nonzero().T
    corners = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    box = box_convert(corners / torch.tensor([width, height] * 2), "xyxy", "cxcywh")
    return SimpleNamespace(logits=torch.tensor([[[9.0, 0, 0]]]), pred_boxes=box[None, None])


@pytest.mark.slow
@pytest.mark.parametrize("heeds_mask", [False, True])
@pytest.mark.parametrize("size", [None, 128])
@pytest.mark.parametrize("shape", [(48, 96), (96, 48)])
def test_a_processor_that_pads_leaves_boxes_where_they_are(tiny_detector, tmp_path, shape, size, heeds_mask):
    import transformers

    folder = str(shutil.copytree(tiny_detector, tmp_path / "padding"))
    sizes = {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}}
    transformers.DetrImageProcessor(do_pad=True, **sizes).save_pretrained(folder)
    detector = load_detector(folder, size)
    detector._model.forward = partial(find_what_is_bright, heeds_mask)
    picture = np.zeros((*shape, 3), np.uint8)
    picture[12:36, 18:42] = 255
    assert detector(picture, torch.device("cpu"))[0, 2:] == pytest.approx([18, 12, 42, 36], abs=1)


@pytest.mark.slow
def test_a_size_that_the_detector_cannot_take_is_refused_when_it_is_loaded(tmp_path):
    import transformers

    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    widths = dict.fromkeys(["encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim", "d_model"], 16)
    channels = {"encoder_in_channels": [8] * 3, "decoder_in_channels": [16] * 3}
    config = transformers.RTDetrConfig(backbone_config=backbone, decoder_layers=1, num_queries=4, **widths, **channels)
    transformers.RTDetrForObjectDetection(config).save_pretrained(tmp_path)
    transformers.RTDetrImageProcessor().save_pretrained(tmp_path)
    assert len(load_detector(str(tmp_path), 128)(scene(0), torch.device("cpu"))) == 4
    with pytest.raises(CasdyfError, match=r"fails at size: 500\. Many detectors need a multiple of 32"):
        load_detector(str(tmp_path), 500)

    transformers.RTDetrImageProcessor(do_resize=False).save_pretrained(tmp_path)
    with pytest.raises(CasdyfError, match="does not resize images, so it takes no size"):
        load_detector(str(tmp_path), 64)


def write_options(metrics, **keys):
    photos = {"name": "photos", "type": "PairedHazeDataset", "dataroot_lq": "hazy"}
    options = {"name": "run", "model_type": "DehazeModel", "num_gpu": 0, "val": {"metrics": metrics}}
    options |= {
        "datasets": {"test": photos},
        "path": {"pretrain_network_g": "photo"},
        "network_g": {"type": "PhotoNet"},
    }
    Path("run.yml").write_text(yaml.safe_dump(options | keys, sort_keys=False))
    return "run.yml"


@pytest.mark.slow
def test_two_ranks_score_the_whole_set_as_compare_does(tiny_detector):
    label_some_detections(tiny_detector)
    _, rows = compare(f"--hazy hazy --labels voc --detector {tiny_detector} photo")
    options = write_options({"map50": {"labels": "voc", "detector": tiny_detector}})
    output = shell(*TORCHRUN, "-m", "basicsr.test", "-opt", options, *TWO_RANKS)
    expected = {key: f"{float(x):.4f}" for key, x in rows["photo"].items() if re.fullmatch(r"map50(/.*)?", key)}
    assert dict(re.findall(r"# (map50\S*): ([\d.]+)", output)) == expected
    per_image = [row["map50"] for row in read_csv("out/per_image.csv") if row["name"] == "photo"]
    assert [row["map50"] for row in read_csv("results/run/photos.csv")] == per_image


@pytest.mark.slow
def test_in_training_detection_scores_its_own_set_and_chooses_the_best_checkpoint(known, log):
    write_voc(random_set(known, 0, 2))
    pairs = {"type": "PairedHazeDataset", "dataroot_lq": "hazy", "dataroot_gt": "better"}
    photos = {"name": "photos", "type": "PairedHazeDataset", "dataroot_lq": "hazy"}
    datasets = {
        "train": pairs | {"gt_size": 16, "num_worker_per_gpu": 0},
        "val": photos,
        "val_2": pairs | {"name": "b"},
    }
    metrics = {"map50": {"labels": "voc", "sets": ["photos"]}, "psnr": {}}
    training = {"total_iter": 1, "pixel_opt": {"type": "L1Loss"}}
    train(opt=write_options(metrics, datasets=datasets, train=training), base=["logger:use_tb_logger=false"])
    assert known.calls == 4  # two images, at step 0 and at the end
    assert re.search(r"Validation photos\s+# map50: [\d.]+\s+Best.*\s+# map50/", log.text)
    assert re.search(r"Validation b\s+# psnr", log.text)
    assert Path("experiments/run/models/net_g_best.pth").exists()


def test_a_users_metric_takes_the_images_name_and_sees_the_whole_set(monkeypatch, log):
    def spread(img, image_name):
        return [img.mean(), image_name.startswith("night/")]

    def summarize(values):
        levels, at_night = np.array(values).T
        return {"all": np.ptp(levels), "nights": at_night.sum()}

    spread.summarize = summarize
    monkeypatch.setitem(METRIC_REGISTRY._obj_map, "spread", spread)
    for name, level in {"day/1": 200, "night/1": 30, "night/2": 50}.items():
        flat("hazy", name, level)
    for _ in ("computed", "kept"):
        _, rows = compare("--hazy hazy --metrics spread photo")
        assert (rows["input"]["spread"], rows["input"]["spread/nights"]) == ("170.0", "2.0")
    evaluate(opt=write_options(["spread"]))
    assert f"# spread: {float(rows['photo']['spread']):.4f}" in log.text
    assert "# spread/nights: 2.0000" in log.text
