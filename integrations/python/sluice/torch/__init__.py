"""Runs a PyTorch model on Sluice. Importing it registers attn_implementation="sluice"."""

from . import _attention
from ._accelerate import accelerate, report, restore

__all__ = ["accelerate", "report", "restore"]

_attention.register()
