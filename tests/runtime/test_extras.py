import sys

import pytest

from capsight import CapsightError, extras, load


def test_onnx_error_names_the_python_version_without_onnxruntime_build(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(extras.MAX_PYTHON, "onnxruntime", (3, 13))
    (path := tmp_path / "model.onnx").touch()
    with pytest.raises(CapsightError, match=r"no build for Python 3\.\d+; use Python 3\.13"):
        load(path)
    extras.require_extra("onnx", "int8 calibration", unused_packages=["onnxruntime"])
