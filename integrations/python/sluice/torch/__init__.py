"""Runs a PyTorch model on Sluice. Importing it registers attn_implementation="sluice"."""

from . import _transformers
from ._accelerate import accelerate, report, restore

__all__ = ["accelerate", "report", "restore"]

_transformers.register()
