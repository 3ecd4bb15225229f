"""The figures in Tables I to III of the paper (Wang and He, arXiv 2409.08510). None was measured by us."""

from ...utils.tables import Cell, Column, Table

_HEADER = ["Method, as reported in the paper", "PSNR", "SSIM", "Parameters (M)", "FLOPs (G)"]
_COSTS = {
    "DehazeNet": "0.01 0.58",
    "AOD-Net": "0.002 0.12",
    "GridDehazeNet": "0.956 21.5",
    "MSBDN": "31.35 41.54",
    "FFA-Net": "4.456 287.8",
    "MAXIM": "14.1 216",
    "PMNet": "18.9 81.13",
    "DehazeFormer-L": "25.44 279.7",
    "OKNet": "14.3 42",
    "DSANet": "3.86 37.72",
    "FSNet": "13.28 111",
    "MixDehazeNet-L": "12.42 86.7",
    "MB-TaylorFormer-L": "7.41 86.3",
    "ConvIR-B": "8.63 71.22",
    "ConvIR-L": "14.83 129.34",
    "CasDyF-Net": "6.23 40.55",
}
_SCORES = {
    "sots-indoor": """GridDehazeNet 32.16 0.984, FFA-Net 36.39 0.989, MAXIM 38.11 0.991, PMNet 38.41 0.990,
        DehazeFormer-L 40.05 0.996, OKNet 40.79 0.996, DSANet 41.36 0.997, FSNet 42.45 0.997,
        MixDehazeNet-L 42.62 0.997, MB-TaylorFormer-L 42.64 0.994, ConvIR-B 42.72 0.997, CasDyF-Net 43.21 0.997""",
    "sots-outdoor": """GridDehazeNet 30.86 0.982, FFA-Net 33.57 0.984, MAXIM 34.19 0.985, PMNet 34.74 0.985,
        OKNet 37.68 0.995, DSANet 38.39 0.995, FSNet 40.40 0.997, MixDehazeNet-L 36.50 0.986,
        MB-TaylorFormer-L 38.09 0.989, ConvIR-B 39.42 0.996, CasDyF-Net 38.86 0.995""",
    "haze4k": """DehazeNet 19.12 0.84, AOD-Net 17.15 0.83, GridDehazeNet 23.29 0.93, MSBDN 22.99 0.85,
        FFA-Net 26.96 0.95, DMT-Net 28.53 0.96, PMNet 33.49 0.98, FSNet 34.12 0.99, ConvIR-L 34.50 0.99,
        CasDyF-Net 35.73 0.99""",
    "dense-haze": """GridDehazeNet 13.31 0.368, SGID-PFF 12.49 0.517, MSBDN 15.13 0.555, FFA-Net 15.70 0.549,
        DeHamer 16.62 0.560, PMNet 16.79 0.510, MB-TaylorFormer-L 16.64 0.566, ConvIR-B 16.86 0.621,
        CasDyF-Net 17.56 0.658""",
    "o-haze": """GridDehazeNet 18.92 0.672, SGID-PFF 20.96 0.741, MSBDN 24.36 0.749, FFA-Net 22.12 0.770,
        DeHamer 25.11 0.777, MB-TaylorFormer-L 25.31 0.782, ConvIR-B 25.36 0.780, CasDyF-Net 25.44 0.936""",
}


def reported_table(benchmark: str, group: str) -> Table:
    rows = [entry.split() for entry in _SCORES[benchmark].split(",")]
    columns = [Column(title, group if title in ("PSNR", "SSIM") else "") for title in _HEADER]
    return Table(columns, [[Cell(text) for text in (*row, *_COSTS.get(row[0], "– –").split())] for row in rows])
