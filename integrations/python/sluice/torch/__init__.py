"""Runs a PyTorch model on Sluice. Importing this offers transformers attn_implementation="sluice"."""

from . import _attention
from ._accelerate import accelerate, report, restore

__all__ = ["accelerate", "report", "restore"]

_attention.register()
