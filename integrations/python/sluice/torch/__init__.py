"""Runs the FFNs of a Hugging Face model on Sluice."""

from ._accelerate import accelerate

__all__ = ["accelerate"]
