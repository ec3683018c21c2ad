"""Writes the fuzzers' seed corpus. Names that begin with "bad" are those that Tenon must refuse."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def with_checksums(data, version="1"):
    """Tenon's keys, worked out from the documentation alone."""
    fields = [b"w", b"U8", b"2,2", b"step", b"7"]
    described = b"".join(struct.pack("<Q", len(field)) + field for field in fields)
    metadata = {
        "step": "7",
        "tenon.version": version,
        "tenon.header_xxh3": xxhash.xxh3_64_hexdigest(described),
        "tenon.data_xxh3": xxhash.xxh3_64_hexdigest(data),
    }
    return framed({"__metadata__": metadata, "w": entry("U8", [2, 2], 0, 4)}, data)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + data


def npz(members, method=zipfile.ZIP_STORED, sizes=None):
    """`sizes` are the compressed and the expanded size that the list claims for every member."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            info = zipfile.ZipInfo(name)
            info.compress_type = method
            with archive.open(info, "w", force_zip64=True) as member:
                member.write(contents)
            if sizes:
                info.compress_size, info.file_size = sizes
    return file.getvalue()


def index(weight_map):
    return json.dumps({"metadata": {"total_size": 8}, "weight_map": weight_map}, indent=1).encode()


grid = np.arange(6).reshape(2, 3)
arrays = {"a.npy": npy(grid.astype("<f4")), "é/b.npy": npy(np.zeros(5000, ">i2"))}
corpus = {
    "safetensors": {
        "plain": safetensors.numpy.save({"a": grid.astype("f4"), "é\n": grid > 2}, {"k": "v"}),
        "empty": framed({}),
        "checksums": with_checksums(b"abcd"),
        "packed": framed({"a": entry("F4", [2], 3, 4), "b": entry("F6_E2M3", [4], 0, 3)}, b"abcd"),
        "scalar": framed({"z": entry("F32", [0, 3], 0, 0), "s": entry("I8", [], 0, 1)}, b"a"),
        "unknown_field": framed({"a": entry("U8", [1], 0, 1) | {"x": [{"y": None}, 1.5]}}, b"a"),
        "bad_version": with_checksums(b"abcd", "2"),
        "bad_overflow": framed({"a": entry("F64", [2**40, 2**40], 0, 0)}),
        "bad_overlap": framed({"a": entry("U8", [2], 0, 2), "b": entry("U8", [2], 1, 3)}, b"abc"),
        "bad_depth": framed(b'{"a":{"x":' + b"[" * 40 + b"]" * 40 + b"}}"),
    },
    "npy": {
        "plain": npy(grid.astype("<f4")),
        "fortran_big_endian": npy(np.asfortranarray(grid.astype(">i2")), (2, 0)),
        "scalar": npy(np.array(1j, "c8"), (3, 0)),
        "python2": npy_with_header(
            "{'shape': (3L,), \"descr\": u'|u1', 'fortran_order': False}\n", b"abc"
        ),
        "bad_structured": npy(np.zeros(1, [("x", "f4")])),
        "bad_string": npy(np.array(["ab"])),
        "bad_rank": npy(np.zeros((1,) * 9, "u1")),
    },
    "npz": {
        "stored": npz({"a.npy": arrays["a.npy"], "empty.npy": npy(np.zeros((0, 2)))}),
        "deflated": npz(arrays | {"é/": b""}, zipfile.ZIP_DEFLATED),
        "empty": npz({}),
        "bad_bzip2": npz(arrays, zipfile.ZIP_BZIP2),
        "bad_expansion": npz(arrays, zipfile.ZIP_DEFLATED, (80, 2**40)),
        "bad_overlap": npz(arrays, zipfile.ZIP_DEFLATED, (400, 400)),
        "bad_pickle": npz({"model/data.pkl": b"\x80\2."}),
    },
    "index": {
        "plain": index({"a": "model-00001-of-00002.safetensors", "b": "more/b.safetensors"}),
        "windows": b"\xef\xbb\xbf" + index({"é": "a.safetensors"}).replace(b"\n", b"\r\n"),
        "bad_escape": index({"a": "more/../../a.safetensors"}),
        "bad_config": b'{"model_type": "llama", "layers": [1, 2.5, null, true]}',
    },
}

for target, files in corpus.items():
    folder = Path(__file__).parent / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
