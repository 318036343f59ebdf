"""Save transformers' tokens for DINOv2 small and base, and for two random layers of giant's shape.

python dinov2_reference.py DIRECTORY

It reads DIRECTORY/pixels.npy, and writes small.npy, base.npy, giant.npy and the model giant/.
"""

import sys

import numpy as np
import torch
from transformers import Dinov2Config, Dinov2Model

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

directory = sys.argv[1]
pixels = (np.load(f"{directory}/pixels.npy") / 255 - IMAGENET_MEAN) / IMAGENET_STD
models = {
    size: Dinov2Model.from_pretrained(f"facebook/dinov2-{size}") for size in ("small", "base")
}
giant_shape = {"hidden_size": 1536, "num_attention_heads": 24, "use_swiglu_ffn": True}
models["giant"] = Dinov2Model(Dinov2Config(num_hidden_layers=2, image_size=518, **giant_shape))
models["giant"].save_pretrained(f"{directory}/giant")
with torch.inference_mode():
    for name, model in models.items():
        outputs = model.eval()(
            torch.tensor(pixels).float().permute(0, 3, 1, 2), output_hidden_states=True
        )
        patches = model.layernorm(outputs.hidden_states[-2])[:, 1:]
        np.save(
            f"{directory}/{name}.npy",
            torch.cat([outputs.pooler_output[:, None], patches], 1).numpy(),
        )
