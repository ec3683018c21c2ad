"""tenon-generate's engine beside llama.cpp. docs/performance.md says how to build that."""

import json
import os
from pathlib import Path

from harness import CACHE, HERE, Skip, model_folder, peer_python, program, row, run, say


def gguf_file(source, dtype):
    path = CACHE / "bench" / f"SmolLM2-135M-{dtype}.gguf"
    if not path.exists():
        say(f"converting the model to {path.name}")
        unfinished = path.with_suffix(".unfinished")
        model = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
        converter = source / "convert_hf_to_gguf.py"
        run(peer_python(), converter, model, "--outtype", dtype, "--outfile", unfinished)
        unfinished.rename(path)
    return path


@row(unit="tokens/s", better="higher", target=1.2, rounds=3)
def decode_ggml():
    if "TENON_BENCH_LLAMA_CPP" not in os.environ:
        raise Skip("TENON_BENCH_LLAMA_CPP must name llama.cpp's source folder, built in build/")
    source = Path(os.environ["TENON_BENCH_LLAMA_CPP"]).resolve()
    peer, libraries = CACHE / "bench/decode_ggml", source / "build/bin"
    peer.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-O3", "-w", f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}"]
    flags += [f"-Wl,-rpath,{libraries}", "-lllama", "-o", peer]
    run(os.environ.get("CXX", "c++"), HERE / "peers/decode_ggml.cpp", *flags)
    files = [gguf_file(source, dtype) for dtype in ("f16", "bf16")]
    threads = os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0)))

    def faster_dtype():
        rates = [json.loads(run(peer, file, threads)) for file in files]
        return {case: max(each[case] for each in rates) for case in rates[0]}

    return program("graph", "decode_ggml"), faster_dtype
