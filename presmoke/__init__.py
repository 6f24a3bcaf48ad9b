"""The smoke gate for Huawei Ascend NPU repositories."""

__version__ = "0.3.0"
