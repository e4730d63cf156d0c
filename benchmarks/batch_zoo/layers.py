"""The zoo's networks that transformers does not supply, in the idioms their authors use."""

import torch
from torch import nn
from torch.nn import functional


def conv(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class LeNet(nn.Module):
    """Flattens with `view(-1, n)`, so the target holds no 1 at all."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 5), nn.Conv2d(4, 8, 5)
        self.head = nn.Sequential(nn.Linear(128, 24), nn.ReLU(), nn.Linear(24, 10))

    def forward(self, image):
        x = functional.max_pool2d(self.first(image).relu(), 2)
        x = functional.max_pool2d(self.second(x).relu(), 2)
        return self.head(x.view(-1, 128)).log_softmax(1)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 8, 7, 2), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(conv(8, 16, stride=2), conv(16, 16, activation=nn.Identity))
        self.shortcut = conv(8, 16, 1, 2, activation=nn.Identity)
        self.head = nn.Linear(16, 10)

    def forward(self, image):
        x = self.stem(image)
        x = (self.body(x) + self.shortcut(x)).relu()
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class SqueezeExcite(nn.Module):
    """A MobileNetV3 block, whose gate is reshaped to [1, C, 1, 1]: three 1s, one batch."""

    def __init__(self):
        super().__init__()
        self.stem = conv(3, 8, stride=2, activation=nn.Hardswish)
        self.expand = nn.Sequential(conv(8, 24, 1), conv(24, 24, groups=24))
        self.gate = nn.Sequential(nn.Linear(24, 6), nn.ReLU(), nn.Linear(6, 24), nn.Hardsigmoid())
        self.project = conv(24, 8, 1, activation=nn.Identity)
        self.head = nn.Linear(8, 10)

    def forward(self, image):
        x = self.stem(image)
        y = self.expand(x)
        batch, channels = y.shape[:2]
        gate = self.gate(functional.adaptive_avg_pool2d(y, 1).view(batch, channels))
        x = x + self.project(y * gate.view(batch, channels, 1, 1).expand_as(y))
        return self.head(x.mean((2, 3)))


class ShuffleNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = conv(3, 16, stride=2)
        self.branches = nn.ModuleList(
            nn.Sequential(conv(8, 8, 1), conv(8, 8, groups=8), conv(8, 8, 1)) for _ in range(2)
        )
        self.head = nn.Linear(16, 10)

    def forward(self, image):
        x = self.stem(image)
        for branch in self.branches:
            kept, changed = x.chunk(2, 1)
            x = torch.cat([kept, branch(changed)], 1)
            batch, channels, height, width = x.shape
            x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2)
            x = x.reshape(batch, -1, height, width)
        return self.head(x.mean((2, 3)))


class GridDetector(nn.Module):
    """A YOLOv5 head: three anchors a cell, decoded against grids whose first dim is 1."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(conv(3, 8, stride=2, activation=nn.SiLU), conv(8, 8, stride=2))
        self.coarse = conv(8, 16, stride=2, activation=nn.SiLU)
        self.heads = nn.ModuleList([nn.Conv2d(24, 21, 1), nn.Conv2d(16, 21, 1)])
        self.anchors = nn.Parameter(torch.rand(2, 3, 2) * 8)

    def forward(self, image):
        fine = self.fine(image)
        coarse = self.coarse(fine)
        fine = torch.cat([fine, functional.interpolate(coarse, scale_factor=2.0)], 1)
        return torch.cat([self.decode(0, fine), self.decode(1, coarse)], 1)

    def decode(self, level, features):
        batch, _, height, width = features.shape
        x = self.heads[level](features).view(batch, 3, 7, height, width).permute(0, 1, 3, 4, 2)
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        grid = torch.stack([columns, rows], 2).expand(1, 3, height, width, 2).float()
        centre, size, scores = x.sigmoid().split([2, 2, 3], 4)
        centre = (centre * 2 - 0.5 + grid) * (4 << level)
        size = (size * 2) ** 2 * self.anchors[level].view(1, 3, 1, 1, 2)
        return torch.cat([centre, size, scores], 4).reshape(batch, -1, 7)


class TopKDetector(nn.Module):
    """An anchor-free head: boxes from distributions over bins, then the five best cells."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(3, 8, stride=2), conv(8, 16, stride=2))
        self.head = nn.Conv2d(16, 4 * 6 + 2, 1)

    def forward(self, image):
        batch = image.shape[0]
        bins, classes = self.head(self.body(image)).view(batch, 26, -1).split([24, 2], 1)
        bins = bins.view(batch, 4, 6, -1).permute(0, 3, 1, 2).softmax(3)
        boxes = bins @ torch.arange(6.0)
        scores, cells = classes.amax(1).topk(5)
        return boxes.gather(1, cells.unsqueeze(-1).repeat(1, 1, 4)), scores


class UNet(nn.Module):
    """Upsamples to a size, not by a factor, so Resize's `sizes` holds the batch."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([conv(3, 4), conv(4, 8), conv(8, 16)])
        self.transposed = nn.ConvTranspose2d(16, 8, 2, 2)
        self.up = nn.ModuleList([conv(16, 8), conv(12, 4)])
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, image):
        top = self.down[0](image)
        middle = self.down[1](functional.max_pool2d(top, 2))
        bottom = self.down[2](functional.max_pool2d(middle, 2))
        x = self.up[0](torch.cat([middle, self.transposed(bottom)], 1))
        x = functional.interpolate(x, size=top.shape[2:], mode="bilinear")
        return self.head(self.up[1](torch.cat([top, x], 1)))


class SuperResolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.PixelUnshuffle(2),
            nn.Conv2d(12, 16, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(16, affine=True),
            nn.PReLU(16),
            nn.Conv2d(16, 48, 3, padding=1),
            nn.PixelShuffle(4),
        )

    def forward(self, image):
        return self.body(image) + functional.interpolate(image, scale_factor=2.0, mode="bicubic")


class DiffusionBlock(nn.Module):
    """Group norm, attention over pixels, and a rank-1 input that is nothing but the batch."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(4, 16, 3, padding=1), nn.Conv2d(16, 4, 3, padding=1)
        self.time = nn.Linear(8, 16)
        self.first_norm, self.second_norm = nn.GroupNorm(4, 16), nn.GroupNorm(1, 16)
        self.qkv = nn.Conv1d(16, 48, 1)

    def forward(self, latent, timestep):
        angles = timestep[:, None] * torch.exp(-torch.arange(4.0))[None]
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        x = functional.silu(self.first_norm(self.stem(latent))) + time[:, :, None, None]
        batch, channels = x.shape[:2]
        qkv = self.qkv(self.second_norm(x).reshape(batch, channels, -1))
        query, key, value = qkv.reshape(batch * 2, 24, -1).chunk(3, 1)
        weights = (torch.einsum("bct,bcs->bts", query, key) / 8).softmax(-1)
        return self.head(x + torch.einsum("bts,bcs->bct", weights, value).reshape(x.shape))


class LstmTagger(nn.Module):
    """Starts from an implicit zero state, and returns its last one with the batch on axis 1."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(64, 12)
        self.lstm = nn.LSTM(12, 10, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(20, 5)

    def forward(self, input_ids):
        steps, (state, _) = self.lstm(self.embedding(input_ids))
        return self.head(steps), state


class GruReader(nn.Module):
    """A text-line recogniser with a learned initial state. Its state output is [1, batch, H]."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(1, 8, stride=2), nn.MaxPool2d((4, 1)))
        self.state = nn.Parameter(torch.zeros(1, 1, 12))
        self.gru = nn.GRU(8, 12)
        self.head = nn.Linear(12, 11)

    def forward(self, image):
        x = self.body(image).squeeze(2).permute(2, 0, 1)
        length, batch, _ = x.shape
        steps, state = self.gru(x, self.state.repeat(1, batch, 1))
        return self.head(steps.reshape(length * batch, -1)).view(length, batch, -1), state


class SequenceFirstAttention(nn.Module):
    """nn.MultiheadAttention folds the batch with the heads, and behind the sequence."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(16, 4, 24)
        self.query = nn.Parameter(torch.zeros(1, 1, 16))
        self.pool = nn.MultiheadAttention(16, 2)

    def forward(self, features, attention_mask):
        padding = attention_mask == 0
        x = self.encoder(features.transpose(0, 1), src_key_padding_mask=padding)
        query = self.query.expand(-1, x.shape[1], -1)
        pooled, weights = self.pool(query, x, x, key_padding_mask=padding)
        return pooled[0], weights


class ShiftedFrames(nn.Module):
    """Folds the batch with time, assigns to slices of zeros, and unrolls a recurrent cell."""

    def __init__(self):
        super().__init__()
        self.frame = nn.Conv2d(3, 8, 3)
        self.lstm, self.cell = nn.LSTM(8, 6, batch_first=True), nn.GRUCell(6, 5)

    def forward(self, video):
        batch, frames = video.shape[:2]
        x = self.frame(video.flatten(0, 1)).view(batch, frames, 8, 6, 6)
        shifted = torch.zeros_like(x)
        shifted[:, :-1, :2] = x[:, 1:, :2]
        shifted[:, :, 2:] = x[:, :, 2:]
        steps, _ = self.lstm(shifted.mean((3, 4)))
        state = torch.zeros(batch, 5)
        for step in steps.unbind(1):
            state = self.cell(step, state)
        return state, steps[:, -1], steps


class ModulatedConvolution(nn.Module):
    """StyleGAN2 gives each sample its own kernels, so the batch size is the number of groups."""

    def __init__(self):
        super().__init__()
        self.kernels = nn.Parameter(torch.randn(1, 4, 3, 3, 3))
        self.scales = nn.Linear(5, 3)

    def forward(self, image, style):
        batch, _, height, width = image.shape
        kernels = (self.kernels * self.scales(style).view(batch, 1, 3, 1, 1)).flatten(0, 1)
        x = functional.conv2d(image.view(1, -1, height, width), kernels, padding=1, groups=batch)
        return x.view(batch, 4, height, width)
