"""Print the CPU seconds that onnxruntime takes for one run of a model, on one thread.

python benchmarks/inference.py MODEL SAMPLE.npz REPEATS
"""

from __future__ import annotations

import statistics
import sys
import time
import timeit

import numpy as np
import onnxruntime


def seconds(model: str, sample: str, repeats: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = dict(np.load(sample))
    times = timeit.repeat(
        lambda: session.run(None, feed), timer=time.process_time, repeat=1 + repeats, number=1
    )
    # The first run also allocates.
    return statistics.median(times[1:])


if __name__ == "__main__":
    print(seconds(sys.argv[1], sys.argv[2], int(sys.argv[3])))
