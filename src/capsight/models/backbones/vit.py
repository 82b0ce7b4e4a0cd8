"""DINOv2's vision transformer (Oquab et al. 2023). N counts tokens, with the class token first."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.models.backbones.imagenet import ImageNetNormalization
from capsight.models.configs import VitConfig
from capsight.models.resizing import resize_features

_PATCH_SIZE = 14
HEAD_WIDTH = 64
_POSITION_GRID_SIDE = 16  # of the stored position embeddings; DINOv2 publishes 37


class Vit(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.normalization = ImageNetNormalization()
        self.embed = nn.Conv2d(3, width, _PATCH_SIZE, _PATCH_SIZE)
        self.positions = nn.Parameter(0.02 * torch.randn(_POSITION_GRID_SIDE**2, width))
        self.token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.ModuleList(
            _Block(width, config.drop_path * index / config.depth) for index in range(config.depth)
        )
        self.norm = nn.LayerNorm(width, 1e-6)

    def forward(
        self, images: Tensor, before_block: Callable[[int, Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map images [B, 3, H, W] in [0, 1] to patches [B, C, h, w] and a class token [B, C].

        `before_block(index, tokens)` transforms the tokens [B, N, C] before each block.
        """
        rows, columns = (
            _count_patches(side, self.config.patch_stride) for side in images.shape[2:]
        )
        images = resize_features(images, (rows * _PATCH_SIZE, columns * _PATCH_SIZE))
        patches = self.embed(self.normalization(images)).flatten(2).mT
        patches = patches + _resample_positions(self.positions, (rows, columns))
        tokens = torch.cat([self.token.expand(images.shape[0], 1, -1), patches], 1)
        for index, block in enumerate(self.blocks):
            tokens = block(before_block(index, tokens) if before_block else tokens)
        tokens = self.norm(tokens)
        return tokens[:, 1:].mT.unflatten(2, (rows, columns)), tokens[:, 0]

    def load_pretrained_state(self, weights: dict[str, Tensor]) -> None:
        """Load the state dict of a `facebook/dinov2-*` model on Hugging Face."""
        positions = weights["embeddings.position_embeddings"][0].float()
        state = {
            "token": weights["embeddings.cls_token"][0, 0] + positions[0],
            "positions": _resample_positions(
                positions[1:], (_POSITION_GRID_SIDE, _POSITION_GRID_SIDE)
            ),
        }
        for kind in "weight", "bias":
            state[f"embed.{kind}"] = weights[f"embeddings.patch_embeddings.projection.{kind}"]
            state[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(len(self.blocks)):
            prefix = f"encoder.layer.{index}."
            layer = {key.removeprefix(prefix): value for key, value in weights.items()}
            block = {f"scale{n}": layer[f"layer_scale{n}.lambda1"] for n in (1, 2)}
            for kind in "weight", "bias":
                parts = (f"attention.attention.{name}.{kind}" for name in ("query", "key", "value"))
                block[f"qkv.{kind}"] = torch.cat([layer[part] for part in parts])
                for name, pretrained_name in _PRETRAINED_LAYER_NAMES.items():
                    block[f"{name}.{kind}"] = layer[f"{pretrained_name}.{kind}"]
            state |= {f"blocks.{index}.{key}": value for key, value in block.items()}
        self.load_state_dict(state)


_PRETRAINED_LAYER_NAMES = {
    "norm1": "norm1",
    "mix": "attention.output.dense",
    "norm2": "norm2",
    "widen": "mlp.fc1",
    "narrow": "mlp.fc2",
}


class _Block(nn.Module):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale1, self.scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, -1, HEAD_WIDTH)).transpose(1, 3)
        attended = compute_attention(*heads.unbind(2))
        tokens = self._add_residual(
            tokens, self.mix(attended.transpose(1, 2).flatten(2)), self.scale1
        )
        residual = self.narrow(functional.gelu(self.widen(self.norm2(tokens))))
        return self._add_residual(tokens, residual, self.scale2)

    def _add_residual(self, tokens: Tensor, residual: Tensor, scale: Tensor) -> Tensor:
        if self.training and self.drop_path:
            scale = scale * functional.dropout(torch.ones_like(tokens[:, :1, :1]), self.drop_path)
        return torch.addcmul(tokens, residual, scale)


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention of tensors [B, heads, N, C]."""
    if queries.is_cpu and queries.dtype == torch.bfloat16:  # twice as fast as the fused kernel
        return (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values
    return functional.scaled_dot_product_attention(queries, keys, values)


def _count_patches(side: int, patch_stride: int) -> int:
    """Return `max(1, round(side / patch_stride))` in exportable integer arithmetic."""
    return max(1, (2 * side + patch_stride - 1 + side // patch_stride % 2) // (2 * patch_stride))


def _resample_positions(table: Tensor, grid: tuple[int, int]) -> Tensor:
    """Interpolate position embeddings [n * n, C] to [rows * columns, C]."""
    side = math.isqrt(table.shape[0])
    square = table.T.reshape(1, -1, side, side)
    return functional.interpolate(square, grid, mode="bicubic").flatten(2)[0].T
