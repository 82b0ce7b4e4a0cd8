import torch

from benchmarks.cases import CASES, Settings
from benchmarks.measure import count_saved_bytes
from benchmarks.plain import use_plain_pytorch


def test_fused_routing_saves_under_a_tenth_of_the_baseline_memory():
    (case,) = [case for case in CASES if case.name.startswith("VB convolution")]
    workload = case.create_workload(Settings(torch.device("cpu"), bfloat16=False))
    fused_bytes = count_saved_bytes(workload)
    with use_plain_pytorch():
        assert 0 < 10 * fused_bytes < count_saved_bytes(workload)
