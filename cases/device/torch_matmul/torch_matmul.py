"""Multiply two float16 matrices on the card, and compare with float64 on the CPU."""

import torch
import torch_npu  # noqa: F401 (importing it adds the "npu" device)

torch.manual_seed(0)
a, b = torch.randn(256, 512).half(), torch.randn(512, 128).half()
on_card = a.to("npu:0") @ b.to("npu:0")
torch.testing.assert_close(on_card.cpu().double(), a.double() @ b.double(), rtol=1e-2, atol=5e-2)
print("test pass: the product matches the CPU's")
