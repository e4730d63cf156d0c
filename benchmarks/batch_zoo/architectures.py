"""The zoo's catalogue: each architecture's family, inputs and tiny configuration."""

from collections.abc import Callable
from dataclasses import dataclass

import layers
import torch
import transformers
from torch import nn


@dataclass(frozen=True)
class Architecture:
    family: str
    construct: Callable[[], nn.Module]
    # The shape of one sample of each input, without the batch.
    inputs: dict[str, tuple[int, ...]]

    def build(self):
        """The network in inference mode, with the same random weights at every call."""
        torch.manual_seed(0)
        network = self.construct().eval()
        with torch.no_grad():
            for parameter in network.parameters():
                # Many start as all zeros or ones, which exporters drop and which hide mistakes.
                fan_in = parameter[0].numel() if parameter.ndim > 1 else 100
                parameter += torch.randn_like(parameter) * fan_in**-0.5
        return network

    def example(self, batch):
        return tuple(
            torch.ones(batch, *shape, dtype=torch.int64)
            if name.endswith(("_ids", "_mask"))
            else torch.randn(batch, *shape)
            for name, shape in self.inputs.items()
        )


class Positional(nn.Module):
    """Gives a transformers model the positional inputs and tuple output that exporters want."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).to_tuple()


def from_transformers(family, class_name, inputs, **settings):
    def construct():
        model_class = getattr(transformers, class_name)
        return Positional(model_class(model_class.config_class(**settings)), list(inputs))

    return Architecture(family, construct, inputs)


IMAGE = {"image": (3, 32, 32)}
PIXELS = {"pixel_values": (3, 32, 32)}
TEXT = {"input_ids": (10,), "attention_mask": (10,)}
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
DECODER = {"vocab_size": 64, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0}

ARCHITECTURES = {
    "lenet": Architecture("classifier", layers.LeNet, {"image": (1, 28, 28)}),
    "resnet": Architecture("classifier", layers.ResNet, IMAGE),
    "squeeze_excite": Architecture("classifier", layers.SqueezeExcite, IMAGE),
    "shufflenet": Architecture("classifier", layers.ShuffleNet, IMAGE),
    "grid_detector": Architecture("detector", layers.GridDetector, IMAGE),
    "topk_detector": Architecture("detector", layers.TopKDetector, IMAGE),
    "unet": Architecture("image to image", layers.UNet, IMAGE),
    "super_resolution": Architecture("image to image", layers.SuperResolution, IMAGE),
    "diffusion_block": Architecture(
        "image to image", layers.DiffusionBlock, {"latent": (4, 6, 6), "timestep": ()}
    ),
    "lstm": Architecture("recurrent", layers.LstmTagger, {"input_ids": (7,)}),
    "gru": Architecture("recurrent", layers.GruReader, {"image": (1, 8, 14)}),
    "sequence_first": Architecture(
        "text encoder",
        layers.SequenceFirstAttention,
        {"features": (10, 16), "attention_mask": (10,)},
    ),
    "vit": from_transformers(
        "vision transformer",
        "ViTForImageClassification",
        PIXELS,
        image_size=32,
        patch_size=16,
        num_labels=10,
        **ENCODER,
    ),
    "swin": from_transformers(
        "vision transformer",
        "SwinModel",
        PIXELS,
        image_size=32,
        patch_size=2,
        embed_dim=12,
        depths=[2, 1],
        num_heads=[2, 3],
        window_size=4,
        # The dynamo exporter cannot decompose the default, fused attention here.
        attn_implementation="eager",
    ),
    # No token_type_ids input, so the exporters fold them into a constant at batch 1.
    "bert": from_transformers("text encoder", "BertModel", TEXT, vocab_size=64, **ENCODER),
    "distilbert": from_transformers(
        "text encoder",
        "DistilBertForQuestionAnswering",
        TEXT,
        vocab_size=64,
        dim=32,
        n_layers=2,
        n_heads=4,
        hidden_dim=48,
    ),
    "gpt2": from_transformers(
        "causal decoder", "GPT2LMHeadModel", TEXT, n_embd=32, n_layer=2, n_head=4, **DECODER
    ),
    "llama": from_transformers(
        "causal decoder", "LlamaForCausalLM", TEXT, num_key_value_heads=2, **ENCODER, **DECODER
    ),
    "whisper": from_transformers(
        "audio encoder",
        "WhisperForAudioClassification",
        {"input_features": (8, 20)},
        num_mel_bins=8,
        max_source_positions=10,
        d_model=32,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=48,
        num_labels=6,
    ),
    "wav2vec2": from_transformers(
        "audio encoder",
        "Wav2Vec2Model",
        {"input_values": (200,)},
        conv_dim=[8, 8],
        conv_kernel=[10, 3],
        conv_stride=[5, 2],
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        **ENCODER,
    ),
    "convnext": from_transformers(
        "classifier",
        "ConvNextV2ForImageClassification",
        PIXELS,
        num_stages=2,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        num_labels=10,
    ),
    "segformer": from_transformers(
        "image to image",
        "SegformerForSemanticSegmentation",
        PIXELS,
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=8,
        num_labels=3,
    ),
    "yolos": from_transformers(
        "detector",
        "YolosForObjectDetection",
        PIXELS,
        image_size=[48, 48],
        patch_size=16,
        num_detection_tokens=5,
        num_labels=3,
        **ENCODER,
    ),
    # Pools at each sample's end token, by an index into the flattened batch.
    "clip_text": from_transformers(
        "text encoder",
        "CLIPTextModelWithProjection",
        TEXT,
        vocab_size=64,
        projection_dim=8,
        bos_token_id=0,
        eos_token_id=2,
        **ENCODER,
    ),
    "t5": from_transformers(
        "text encoder",
        "T5EncoderModel",
        TEXT,
        vocab_size=64,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        attn_implementation="eager",
    ),
    "shifted_frames": Architecture("recurrent", layers.ShiftedFrames, {"video": (3, 3, 8, 8)}),
    "modulated_conv": Architecture(
        "image to image", layers.ModulatedConvolution, {**IMAGE, "style": (5,)}
    ),
}
