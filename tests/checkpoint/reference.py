"""Passes files of the safetensors and numpy packages through Tenon, and reads the results back.

usage: reference.py TENON FOLDER safetensors|npy|npz
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors
from safetensors.numpy import load_file, save_file

tenon, folder = sys.argv[1], Path(sys.argv[2])
random = np.random.default_rng(1)
CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]
SHAPES = [(), (5,), (3, 0), (2, 3, 4)]


def convert(source, target, *options):
    command = [tenon, "ckpt", "convert", folder / source, folder / target, "--device", "cpu:0"]
    subprocess.run([*command, *options], check=True)
    return folder / target


def refusal(*words):
    done = subprocess.run([tenon, "ckpt", *words], cwd=folder, capture_output=True, check=False)
    assert done.returncode == 1, done
    return done.stderr.decode()


def random_array(code, shape):
    size = int(np.prod(shape)) * np.dtype(code).itemsize
    return random.integers(0, 2 if code == "b1" else 256, size, "u1").view(code).reshape(shape)


def expect_same(found, expected):
    def described(arrays):
        return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    assert described(found) == described(expected), (found, expected)


def check_safetensors():
    arrays = {f"{c} é {s}": random_array(c, s) for c, s in itertools.product(CODES, SHAPES)}
    save_file(arrays, folder / "theirs", {"format": "pt", "note": 'a "b"\n'})
    with safetensors.safe_open(convert("theirs", "ours"), "np") as file:
        assert file.metadata()["note"] == 'a "b"\n'
    expect_same(load_file(folder / "ours"), arrays)

    index = json.loads(convert("ours", "a.index.json", "--shard-size", "500").read_text())
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in arrays.values())
    shards = {name: load_file(folder / name) for name in set(index["weight_map"].values())}
    assert len(shards) > 3
    expect_same({name: shards[at][name] for name, at in index["weight_map"].items()}, arrays)

    weight_map = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(arrays)}
    for shard in set(weight_map.values()):
        save_file({n: a for n, a in arrays.items() if weight_map[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    expect_same(load_file(convert(".", "joined")), arrays)

    # Checksums survive the package's own layout of the same tensors.
    with safetensors.safe_open(folder / "ours", "np") as file:
        save_file(arrays, folder / "again", file.metadata())
    expect_same(load_file(convert("again", "ours")), arrays)

    # A file that was edited with Tenon's keys kept has a way in, and then has new checksums.
    save_file({"w": np.zeros(3, "f4")}, folder / "theirs")
    with safetensors.safe_open(convert("theirs", "ours"), "np") as file:
        metadata = file.metadata()
    assert metadata["format"] == "pt"
    for edited in ({"w": np.ones(3, "f4")}, {"v": np.ones(5, "f2")}):
        save_file(edited, folder / "edited", metadata)
        assert "--ignore-checksums" in refusal("verify", "edited")
        convert("edited", "edited", "--ignore-checksums")
        expect_same(load_file(convert("edited", "ours")), edited)

    save_file({}, folder / "nothing")
    assert load_file(convert("nothing", "ours")) == {}
    wide = random.standard_normal(1000, "f4") * 1000
    save_file({"w": wide}, folder / "wide")
    expect_same(load_file(convert("wide", "ours", "--dtype", "f16")), {"w": wide.astype("f2")})

    # NumPy lacks these dtypes, so the package reads their bytes.
    header, data = {}, b""
    narrow = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16}
    narrow |= dict.fromkeys(["F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8)
    for dtype, bits in narrow.items():
        offsets = [len(data), len(data) + bits]
        header[dtype] = {"dtype": dtype, "shape": [2, 4], "data_offsets": offsets}
        data += random.bytes(bits)
    text = json.dumps(header).encode()
    (folder / "narrow").write_bytes(len(text).to_bytes(8, "little") + text + data)
    theirs, ours = (
        dict(safetensors.deserialize(path.read_bytes()))
        for path in (folder / "narrow", convert("narrow", "ours"))
    )
    assert theirs == ours and len(ours) == len(narrow)


def check_npy():
    def through_tenon(array, byte_order, axis_order, version):
        with open(folder / "array.npy", "wb") as file:
            stored = array.byteswap() if byte_order == ">" else array
            stored = stored.view(array.dtype.newbyteorder(byte_order)).copy(axis_order)
            np.lib.format.write_array(file, stored, version)
        expect_same({"a": np.load(convert("array.npy", "ours.npy"))}, {"a": array})

    versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
    for code, byte_order, axis_order in itertools.product(CODES, "<>", "CF"):
        through_tenon(random_array(code, (2, 3, 4)), byte_order, axis_order, next(versions))
    for shape in [(), (5,), (3, 0), (1, 7), (101, 67, 91)]:  # the last has two blocks
        array = random_array("i8", shape)
        through_tenon(array, ">", "F", None)
    expect_same(load_file(convert("array.npy", "ours")), {"array": array})


def check_npz():
    arrays = {f"{c} é/{s}": random_array(c, s) for c, s in itertools.product(CODES, SHAPES)}
    arrays["zeros"] = np.zeros(5_000_000, "f4")  # as compressed as can be
    arrays["columns"] = np.asfortranarray(random_array("i8", (101, 67, 91)))
    for write in (np.savez, np.savez_compressed):
        write(folder / "a.npz", **arrays, swapped=np.arange(5, dtype=">i4"))
        expected = arrays | {"swapped": np.arange(5, dtype="<i4")}
        expect_same(load_file(convert("a.npz", "ours")), expected)

        wide = random.standard_normal(1_100_000, "f4")
        write(folder / "a.npz", wide)
        narrow = load_file(convert("a.npz", "ours", "--dtype", "f16"))
        expect_same(narrow, {"arr_0": wide.astype("f2")})
        damaged = bytearray((folder / "a.npz").read_bytes())
        damaged[len(damaged) // 2] ^= 1
        (folder / "a.npz").write_bytes(damaged)
        for words in (["verify", "a.npz"], ["print", "a.npz"], ["convert", "a.npz", "never"]):
            assert '"arr_0", which is damaged' in refusal(*words)
        (folder / "a.npz").write_bytes(damaged[:-30])
        assert "truncated" in refusal("ls", "a.npz")

        write(folder / "a.npz")
        assert load_file(convert("a.npz", "ours")) == {}
        write(folder / "a.npz", labels=np.array([{}]))
        assert '"labels.npy", which holds an object array' in refusal("ls", "a.npz")


{"safetensors": check_safetensors, "npy": check_npy, "npz": check_npz}[sys.argv[3]]()
