"""CPU time by component and peak memory of a 700-ECG audit, in a new process."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pandas as pd

import heartglass as hg
from heartglass.datasets.layouts import ptbxl

ECG_COUNT = 700


def profile_audit(data, model):
    """Model time is the time in ONNX Runtime plus torch's forward and backward passes."""
    cpu_seconds, call_stack = {"model": 0.0, "segmenter": 0.0}, []

    def patch_with_timer(owner, original, category):
        def wrapper(*arguments, **options):
            call_stack.append(started := time.process_time())
            try:
                return original(*arguments, **options)
            finally:
                call_stack.pop()
                cpu_seconds[category] += 0 if call_stack else time.process_time() - started

        return mock.patch.object(owner, original.__name__, wrapper)

    import torch

    from heartglass.runtime import onnx_session
    from heartglass.runtime.torch_graph.executor import TorchGraph
    from heartglass.waves import segmenter

    with ExitStack() as stack, tempfile.TemporaryDirectory() as directory:
        stack.enter_context(patch_with_timer(segmenter, segmenter.predict_wave_logits, "segmenter"))
        for owner, function in (
            (onnx_session, onnx_session.run_session),
            (TorchGraph, TorchGraph.run),
            (torch.autograd, torch.autograd.grad),
        ):
            stack.enter_context(patch_with_timer(owner, function, "model"))
        hg.audit(
            data / "ptbxl",
            model,
            target="MI",
            folder=directory,
            folds=ptbxl.DEVELOPMENT_FOLD,
            keep_seen=True,
            limit=ECG_COUNT,
            noise=data / "nstdb",
            workers=1,
        )
    total, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    percentages = {
        f"% in the {name}": round(100 * seconds / total) for name, seconds in cpu_seconds.items()
    }
    return {
        "CPU s": round(total),
        **percentages,
        "MB": peak >> (20 if sys.platform == "darwin" else 10),
    }


def run_benchmark(data):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pd.DataFrame(
            [pool.submit(profile_audit, data, "twelve-lead").result()], ["twelve-lead"]
        )
