"""PyTorch's `.bin` files: one that torch wrote, and a writer that needs no torch.

PYTHONPATH=tests .cache/torch/bin/python -m support.pytorch_files  # writes the sample again
"""

import pickle
import zipfile

import numpy as np

from support.paths import ROOT

SAMPLE = ROOT / "tests/data/pytorch_model.bin"
_GRID = np.arange(24, dtype=np.float32).reshape(4, 6) / 4 - 2
EXPECTED = {
    "plain": ("F32", _GRID),
    "transposed": ("F32", _GRID.T),
    "part": ("F32", _GRID[1:3, 2:5]),
    "scalar": ("F32", np.array(_GRID[2, 3])),
    "half": ("F16", _GRID),
    "brain": ("BF16", _GRID),
    "parameter": ("F32", _GRID),
    "ids": ("I64", np.arange(3)),
}


def write_sample(path):
    import torch

    grid = torch.tensor(_GRID)
    tensors = [grid, grid.T, grid[1:3, 2:5], grid[2, 3], grid.half(), grid.bfloat16(), torch.nn.Parameter(grid)]
    state = torch.nn.Identity().state_dict()
    state.update(zip(EXPECTED, [*tensors, torch.arange(3)], strict=True))
    torch.save(state, path)


def save_pytorch(tensors, path):
    """`tensors` are float32, by name."""

    def plain(value):
        return pickle.dumps(value, 0)[:-1]

    entries = b""
    with zipfile.ZipFile(path, "w") as archive:
        for number, (key, values) in enumerate(tensors.items()):
            archive.writestr(f"model/data/{number}", values.tobytes())
            storage = b"(%bctorch\nFloatStorage\n%btQ" % (
                plain("storage"),
                b"".join(map(plain, (str(number), "cpu", values.size))),
            )
            place = b"".join(map(plain, (0, values.shape, tuple(step // 4 for step in values.strides), False, {})))
            entries += plain(key) + b"ctorch._utils\n_rebuild_tensor_v2\n(%b%btR" % (storage, place)
        archive.writestr("model/data.pkl", b"(" + entries + b"d.")


if __name__ == "__main__":
    write_sample(SAMPLE)
