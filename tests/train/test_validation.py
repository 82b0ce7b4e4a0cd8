import pytest
import torch

from capsight.models import build
from capsight.runtime import device
from capsight.train.task import Task
from capsight.weights.header import read_card

CPU = torch.device("cpu")


class StubTask(Task):
    def __init__(self, metrics_by_precision):
        self.network, self.card = build("videocapsulenet-tiny"), read_card("motion")
        self.metrics_by_precision = metrics_by_precision

    def compute_metrics(self, precision="float32"):
        return self.metrics_by_precision[precision]

    def draw_predictions(self, samples):
        return iter(())


@pytest.mark.parametrize(
    ("bfloat16_metrics", "is_safe"),
    [
        ({"pck": 0.804, "mpjpe": 99.6}, True),
        ({"pck": 0.794, "mpjpe": 100}, False),
        ({"pck": 0.8, "mpjpe": 100.6}, False),
    ],
)
def test_bfloat16_is_safe_only_within_half_a_point(monkeypatch, bfloat16_metrics, is_safe):
    monkeypatch.setattr("capsight.train.task.has_native_bfloat16", lambda _: True)
    metrics = {"set": {"pck": 0.8, "mpjpe": 100}}
    card = StubTask({"float32": metrics, "bfloat16": {"set": bfloat16_metrics}}).create_final_card()
    assert (card.bfloat16_safe, card.metrics) == (is_safe, metrics)


def test_bfloat16_is_not_safe_without_validation_data(monkeypatch):
    monkeypatch.setattr("capsight.train.task.has_native_bfloat16", lambda _: True)
    assert not StubTask({"float32": {}, "bfloat16": {}}).create_final_card().bfloat16_safe


@pytest.mark.parametrize("is_native", [True, False])
def test_auto_precision_requires_hardware_support_and_a_safe_card(monkeypatch, is_native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_native})
    assert device.uses_bfloat16("auto", CPU, safe=True) == is_native
    assert not device.uses_bfloat16("auto", CPU, safe=False)
    assert device.uses_bfloat16("bfloat16", CPU, safe=False)
    assert not device.uses_bfloat16("float32", CPU, safe=True)
