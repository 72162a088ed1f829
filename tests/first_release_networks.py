"""Networks that are now cut in another way. Commit 8cbc8f2 saved each, cut at "b", as `format-1/NAME.safetensors`."""

import torch
from torch import nn


class SideBranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.side, self.c = (nn.Linear(4, 4) for _ in range(4))

    def forward(self, x):
        h = self.b(self.a(x))
        return (self.c(h), self.side(h)) if self.training else self.c(h)


class UpdatedView(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset, self.a, self.b = nn.Parameter(torch.randn(4)), nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        h = self.a(x) + self.offset
        view = h[:, :2]
        view += 1
        return self.b(h)
