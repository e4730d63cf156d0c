"""Networks that bake their input's size into grids, tables and masks."""

import math

import torch
from layers import conv
from torch import nn
from torch.nn import functional


class AnchorFreeDetector(nn.Module):
    """A YOLOv8 head: three levels in one axis, decoded against anchor points and strides."""

    STRIDES = (4, 8, 16)

    def __init__(self):
        super().__init__()
        self.stem = conv(3, 8, stride=2)
        self.down = nn.ModuleList(conv(8, 8, stride=2, activation=nn.SiLU) for _ in range(3))
        self.heads = nn.ModuleList(nn.Conv2d(inputs, 19, 1) for inputs in (16, 16, 8))
        self.expectation = nn.Conv2d(4, 1, 1, bias=False)

    def forward(self, image):
        x, levels = self.stem(image), []
        for down in self.down:
            levels.append(x := down(x))
        for at in (0, 1):
            above = functional.interpolate(levels[at + 1], scale_factor=2.0)
            levels[at] = torch.cat([levels[at], above], 1)
        maps = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        bins, classes = torch.cat([it.view(1, 19, -1) for it in maps], 2).split([16, 3], 1)
        count = bins.shape[2]
        bins = bins.view(1, 4, 4, count).transpose(2, 1).softmax(1)
        before, behind = self.expectation(bins).view(1, 4, count).chunk(2, 1)
        points, strides = self.anchors(maps)
        low, high = points - before, points + behind
        boxes = torch.cat([(low + high) / 2, high - low], 1) * strides
        return torch.cat([boxes, classes.sigmoid()], 1)

    def anchors(self, maps):
        points, strides = [], []
        for level, stride in zip(maps, self.STRIDES, strict=True):
            height, width = level.shape[2:]
            ys, xs = torch.meshgrid(
                torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij"
            )
            points.append(torch.stack([xs, ys], -1).view(-1, 2))
            strides.append(torch.full((height * width, 1), float(stride)))
        return torch.cat(points).T[None], torch.cat(strides).T


class FeaturePyramid(nn.Module):
    """Each level is upsampled to the size of the one below, so odd sizes work too."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(conv(inputs, 8, stride=2) for inputs in (3, 8, 8))
        self.lateral = nn.ModuleList(nn.Conv2d(8, 8, 1) for _ in range(3))
        self.head = nn.Conv2d(8, 12, 3, padding=1)

    def forward(self, image):
        x, levels = image, []
        for down, lateral in zip(self.down, self.lateral, strict=True):
            levels.append(lateral(x := down(x)))
        for at in (1, 0):
            levels[at] = levels[at] + functional.interpolate(levels[at + 1], levels[at].shape[2:])
        boxes = []
        for level in levels:
            height, width = level.shape[2:]
            cells = self.head(level).view(1, -1, 4, height, width)
            boxes.append(cells.permute(0, 3, 4, 1, 2).reshape(1, -1, 4))
        return torch.cat(boxes, 1)


class TextRecogniser(nn.Module):
    """Columns of a text line become steps, with sinusoids for their positions."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(1, 8, stride=2), conv(8, 4, stride=2))
        self.lstm = nn.LSTM(16, 8, bidirectional=True)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 24)
        self.head = nn.Linear(16, 11)
        angles = torch.arange(64.0)[:, None] * torch.exp(torch.arange(8) * -math.log(1e4) / 8)
        self.register_buffer("waves", torch.stack([angles.sin(), angles.cos()], 2).view(64, 1, 16))

    def forward(self, image):
        x = self.body(image)
        batch, channels, height, width = x.shape
        steps, _ = self.lstm(x.view(batch, channels * height, width).permute(2, 0, 1))
        return self.head(self.encoder(steps + self.waves[:width])).log_softmax(2)


class RotaryDecoder(nn.Module):
    """Slices its rotary tables and its causal mask from buffers, as nanoGPT and Llama 2 do."""

    def __init__(self):
        super().__init__()
        self.embedding, self.qkv = nn.Embedding(64, 32), nn.Linear(32, 96)
        self.head = nn.Linear(32, 64)
        angles = torch.outer(torch.arange(48.0), 1 / 1e4 ** (torch.arange(0, 16, 2) / 16))
        self.register_buffer("cos", angles.repeat(1, 2).cos())
        self.register_buffer("sin", angles.repeat(1, 2).sin())
        self.register_buffer("causal", torch.ones(48, 48).tril())

    def forward(self, input_ids):
        batch, length = input_ids.shape
        parts = self.qkv(self.embedding(input_ids)).split(32, 2)
        query, key, value = (it.view(batch, length, 2, 16).transpose(1, 2) for it in parts)
        scores = self.rotated(query, length) @ self.rotated(key, length).transpose(2, 3) / 4
        weights = scores.masked_fill(self.causal[:length, :length] == 0, -math.inf).softmax(3)
        return self.head((weights @ value).transpose(1, 2).reshape(batch, length, 32))

    def rotated(self, x, length):
        turned = torch.cat([-x[..., 8:], x[..., :8]], 3)
        return x * self.cos[:length] + turned * self.sin[:length]
