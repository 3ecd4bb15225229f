"""The rivals against numbers computed with their authors' code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from parity import seeded
from torch.utils._python_dispatch import TorchDispatchMode

from casdyf_basicsr import load_network, names
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import save_checkpoint

EXPECTED = np.load(Path(seeded.__file__).with_name("rivals.npz"))
slow = pytest.mark.slow
# With the parameters that their authors' code counts, less those that it never reads.
CASES = [
    ("AODNet", 1_761),
    ("GridDehazeNet", 958_051),
    ("FFANet", 4_455_913),
    ("DehazeFormer-T", 687_404),
    ("DehazeFormer-S", 1_284_884),
    ("DehazeFormer-B", 2_517_612),
    ("DehazeFormer-M", 4_635_952),
    pytest.param("DehazeFormer-L", 25_451_652, marks=slow),
    ("FSNet-its", 13_275_689 - 896),
    ("FSNet-ots", 13_275_689 - 896),
    pytest.param("ConvIR-S", 5_530_505, marks=slow),
    pytest.param("ConvIR-B", 8_630_665, marks=slow),
    pytest.param("ConvIR-L", 14_830_985, marks=slow),
    ("MixDehazeNet", 1_622_950),
    ("OKNet", 4_722_857 - 295_168),
    ("DSANet", 3_864_041),
    ("GUNet-T", 844_899),
    ("GUNet-S", 1_477_059),
    ("GUNet-B", 2_741_379),
    ("GUNet-D", 5_270_019),
    ("DEANet-training", 7_789_313),
    ("DEANet-merged", 3_653_377),
    ("MBTaylorFormer-B", 2_676_520),
    ("MBTaylorFormer-L", 7_432_472),
    ("MSBDN", 31_353_061),
    ("DeHamer", 132_449_787 - 102_999_323),
]


def saved_as_its_authors_do(case):
    weights = seeded.seeded_weights(case, json.loads(EXPECTED[f"{case}.layout"].tobytes()))
    parallel = {f"module.{name}": tensor for name, tensor in weights.items()}
    contents = {
        "AODNet": weights,
        "GridDehazeNet": parallel,
        "FFANet": {"step": 5000, "max_psnr": np.float64(36), "ssims": [np.float64(0.9)], "model": parallel},
        "DehazeFormer": {"state_dict": parallel},
        "MixDehazeNet": {"state_dict": parallel},
        "GUNet": {"best_psnr": 41.0, "state_dict": parallel, "scaler": {"scale": 65536.0}},
        "DEANet-training": {"max_psnr": np.float64(41), "losses": [0.1], "model": parallel},
        "DEANet-merged": weights,
        "MBTaylorFormer": {"params": weights},
        "MSBDN": weights,  # once converted
        "DeHamer": parallel,
    }
    torch.save(contents.get(case) or contents.get(case.split("-")[0], {"model": weights, "epoch": 3}), case)
    return case


def error(network, case):
    height, width, step = EXPECTED[f"{case}.size"]
    with torch.no_grad():
        result = network(seeded.seeded_image(height, width))
    return np.abs(result[0, :, ::step, ::step].numpy() - EXPECTED[f"{case}.result"]).max()


@pytest.mark.slow
@pytest.mark.parametrize(("case", "parameters"), CASES)
def test_an_authors_file_gives_their_result(case, parameters):
    network = load_network(saved_as_its_authors_do(case))
    assert error(network, case) < 7e-6  # as docs/networks.md says
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


def test_aodnet_opens_with_the_layer_names_of_its_other_ports():
    weights = {name.removeprefix("e_"): x for name, x in torch.load(saved_as_its_authors_do("AODNet")).items()}
    assert "conv1.weight" in weights
    torch.save({"epoch": 9, "state_dict": weights, "optimizer": {"state": {}, "param_groups": []}}, "AOD_9.pkl")
    assert error(load_network("AOD_9.pkl", network={"type": "AODNet", "inputs": "unsigned"}), "AODNet") < 7e-6
    with pytest.raises(CasdyfError, match="does not say its inputs"):  # seeded weights dehaze in neither range
        load_network("AOD_9.pkl")


@pytest.mark.parametrize(("k", "black"), [(1.8, 0), (0.9, -1)])
def test_aodnets_other_ports_run_in_the_range_that_their_weights_dehaze(k, black):
    layers = names.networks()["AODNet"]().convs
    weights = {f"conv{int(name[0]) + 1}{name[1:]}": 0 * x for name, x in layers.state_dict().items()}
    torch.save(weights | {"conv5.bias": torch.full((3,), k)}, "port.pth")
    save_checkpoint(Path("again.pth"), load_network("port.pth"))
    hazy = torch.rand(1, 3, 8, 8)
    for file in ("port.pth", "again.pth"):
        torch.testing.assert_close(load_network(file)(hazy), (k * (black + (1 - black) * hazy) - k + 1).relu())


@slow
def test_the_numbers_tell_the_settings_apart():
    assert np.abs(EXPECTED["FSNet-its.result"] - EXPECTED["FSNet-ots.result"]).max() > 1e-2
    network = load_network(saved_as_its_authors_do("ConvIR-S"), network={"type": "ConvIR", "dilations": [6, 9, 11]})
    assert error(network, "ConvIR-S") > 1e-3


def test_merging_deanet_keeps_its_result_and_leaves_the_original():
    network = load_network(saved_as_its_authors_do("DEANet-training"))
    save_checkpoint(Path("merged.pth"), network.merged())
    merged = load_network("merged.pth")
    assert (merged.settings.merged, network.settings.merged) == (True, False)
    assert max(error(merged, "DEANet-training"), error(network, "DEANet-training")) < 7e-6


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_pickled_module_such_as_msbdns_is_refused_with_advice(zipped):
    torch.save(torch.nn.Conv2d(3, 3, 1), "model.pkl", _use_new_zipfile_serialization=zipped)
    with pytest.raises(CasdyfError, match=r"model\.pkl .* [Cc]onvert it"):
        load_network("model.pkl")


def test_dehamer_drops_blocks_at_random_in_training_alone():
    network, hazy = names.networks()["DeHamer"]().transformer, torch.rand(1, 3, 16, 16).expand(4, -1, -1, -1)
    with torch.no_grad():
        spreads = [network.train(mode)(hazy)[-1].std(0).max() for mode in (True, False)]
    assert spreads[0] > 0.1 > 1e-5 > spreads[1]


def test_fsnets_variant_comes_from_the_user_or_the_files_name_and_is_never_guessed():
    network = names.networks()["FSNet"](blocks=4, variant="ots")
    torch.save({"model": network.state_dict()}, "weights")

    def variant(name, section=None):
        Path(name).hardlink_to("weights")
        return load_network(name, network=section).settings.variant

    assert [variant(name) for name in ("OTS.pkl", "fsnet-outdoor.pkl", "SOTS_indoor.pkl")] == ["ots", "ots", "its"]
    assert variant("its.pkl", {"type": "FSNet", "variant": "ots"}) == "ots"
    for name, section in {"Best.pkl": None, "sots_units.pkl": "FSNet", "its_to_ots.pkl": None}.items():
        with pytest.raises(CasdyfError, match=f"{name} does not say its variant"):
            variant(name, section)
    save_checkpoint(Path("tuned_on_its.pth"), network)
    assert load_network("tuned_on_its.pth").settings.variant == "ots"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("GridDehazeNet", {}),
        ("FFANet", {"blocks": 1}),
        ("DehazeFormer", {"size": "T"}),
        ("FSNet", {"blocks": 4, "variant": "ots"}),
        ("ConvIR", {"size": "S"}),
        ("OKNet", {"blocks": 1}),
        ("DSANet", {"blocks": 1}),
        ("GUNet", {"size": "T"}),
        ("DEANet", {}),
        ("MBTaylorFormer", {"size": "B"}),
        ("MSBDN", {"blocks": 1}),
        ("DeHamer", {}),
    ],
)
def test_no_rival_needs_float64_which_mps_lacks(name, settings):
    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            types.add(getattr(result, "dtype", None))
            return result

    network = names.networks()[name](**settings).eval()
    types = {tensor.dtype for tensor in (*network.parameters(), *network.buffers())}
    with torch.no_grad(), Types():
        network(torch.rand(1, 3, 30, 34))
    assert torch.float32 in types
    assert not types & {torch.float64, torch.complex128}


@pytest.mark.parametrize(("name", "settings"), [("OKNet", {"blocks": 1}), ("MBTaylorFormer", {"size": "B"})])
def test_operations_that_lack_bfloat16_still_run_under_autocast(name, settings):
    network, hazy = names.networks()[name](**settings).eval(), torch.rand(1, 3, 8, 12)
    with torch.no_grad():
        expected = network(hazy)
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(network(hazy), expected, atol=0.05, rtol=0)


def test_dehazeformer_starts_as_small_as_its_authors_make_it():
    block = names.networks()["DehazeFormer"](size="T").stages[2][0]
    assert block.mlp[0].weight.std().item() == pytest.approx((8 * 16) ** -0.25 * (2 / (96 + 384)) ** 0.5, rel=0.03)
    assert block.attention.query_key.weight.std().item() == pytest.approx((2 / (96 + 192)) ** 0.5, rel=0.03)


def test_gunet_starts_as_small_as_its_authors_make_it():
    block = names.networks()["GUNet"](size="T").middle[0]
    assert block.gate.weight.std().item() == pytest.approx((8 * 16) ** -0.25 * (2 / (192 + 192)) ** 0.5, rel=0.03)
