"""`.bin` checkpoints."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

from inlaid.errors import InputError
from inlaid.export import export
from inlaid.export.tensor_files import list_tensors
from support.pytorch_files import EXPECTED, SAMPLE, save_pytorch


def test_a_file_that_torch_wrote():
    found = {stored.key: stored for stored in list_tensors(SAMPLE)}
    assert {key: stored.dtype for key, stored in found.items()} == {key: kind for key, (kind, _) in EXPECTED.items()}
    for key, (kind, values) in EXPECTED.items():
        assert found[key].shape == values.shape
        if kind != "I64":
            np.testing.assert_array_equal(found[key].read(None), values)
        if values.ndim == 2:
            np.testing.assert_array_equal(found[key].read(range(1, 3)), values[:, 1:3])


@pytest.mark.parametrize("shards", [1, 3])
def test_the_graphs_are_those_of_safetensors(checkpoint, tmp_path, shards):
    def graphs():
        out = export(checkpoint, tmp_path / "out", dtypes=["fp32"], progress=False)
        return {path.name: path.read_bytes() for path in (out / "onnx").iterdir()}

    expected, tensors = graphs(), load_file(checkpoint / "model.safetensors")
    (checkpoint / "model.safetensors").unlink()
    places = {key: f"pytorch_model{f'-{n % shards}' if shards > 1 else ''}.bin" for n, key in enumerate(tensors)}
    for name in set(places.values()):
        save_pytorch({key: tensors[key] for key in tensors if places[key] == name}, checkpoint / name)
    if shards > 1:
        (checkpoint / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert graphs() == expected


def test_no_code_in_a_file_is_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with zipfile.ZipFile(tmp_path / "model.bin", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({"weight": MakesAFile()}))
    with pytest.raises(InputError, match=r"model\.bin: it asks to run _?io\.open"):
        list_tensors(tmp_path / "model.bin")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: pickle.dumps(119547037146038801333356, 2), "older than 1.6"),
    ],
)
def test_damaged_files(tmp_path, damage, message):
    (tmp_path / "model.bin").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(InputError, match=message):
        list_tensors(tmp_path / "model.bin")


def test_a_tensor_that_reaches_past_its_storage(tmp_path):
    with zipfile.ZipFile(SAMPLE) as whole, zipfile.ZipFile(tmp_path / "model.bin", "w") as short:
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: 4 if "/data/" in name else None])
    with pytest.raises(InputError, match="cut short"):
        list_tensors(tmp_path / "model.bin")[0].read(None)
