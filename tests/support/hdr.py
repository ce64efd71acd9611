"""The standards' formulas, forwards: from a picture to the samples that a camera would store for it."""

import numpy as np

SHARES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 6: (0.299, 0.114), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
TRANSFERS = {"pq": 16, "hlg": 18}


def light_of(levels):
    """What a BT.1886 display gives out, with white as 1."""
    return (np.asarray(levels) / 255) ** 2.4


def hdr_signal(light, transfer):
    """BT.2100's RGB signal for light in BT.709's primaries, with white at 203 cd/m²."""
    nits = light @ TO_BT2020.T * 203
    if transfer == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = np.maximum(nits @ [0.2627, 0.6780, 0.0593], 1e-9)[..., None] / 1000
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def yuv_planes(signal, matrix, bits=8, full_range=False, subsampling=(2, 2)):
    (red, blue), (across, down) = SHARES[matrix], subsampling
    luma = signal @ [red, 1 - red - blue, blue]
    chromas = (signal[..., 2] - luma) / (2 - 2 * blue), (signal[..., 0] - luma) / (2 - 2 * red)
    unit, top = 1 << (bits - 8), 2**bits - 1
    planes = [luma * top if full_range else (16 + 219 * luma) * unit]
    planes += [128 * unit + chroma[::down, ::across] * (top if full_range else 224 * unit) for chroma in chromas]
    return [np.round(plane).clip(0, top).astype(int) for plane in planes]
