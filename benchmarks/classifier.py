"""The classifier: 32 images through one update of ResNet-50, at 224 px on a CPU and 512 px on a GPU."""

import timm
import torch
import torch.nn.functional as F

from benchmarks.measure import Job, Setting
from benchmarks.workload import LABELS, algorithm_for, training_job, updates

IMAGES, BACKBONE = 32, "resnet50"


def _size(setting: Setting) -> int:
    return 512 if setting.compute.device.type == "cuda" else 224


def our_step(setting: Setting) -> Job:
    """Half of the images are new and half replayed. Those that only end an episode are not counted."""
    work = {"backbone.name": BACKBONE, "images.size": _size(setting), "priors.epochs": 0, "td.batch_size": IMAGES // 2}
    algorithm = algorithm_for("classify", setting, work)
    algorithm.training_step()  # so that there is something to replay
    return training_job(algorithm)


def plain_step(setting: Setting) -> Job:
    device, size = setting.compute.device, _size(setting)
    model = timm.create_model(BACKBONE, num_classes=LABELS).to(device, memory_format=torch.channels_last)
    pixels = torch.randn(IMAGES, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)
    targets = torch.eye(IMAGES, LABELS, device=device)
    return updates(setting, model, lambda: F.binary_cross_entropy_with_logits(model(pixels), targets))
