"""The sluice-llama command, and what sluice.llama is made of. Nothing here is a public interface.

It is apart from the package sluice, which loads OpenMP as it is imported. Under OMP_PROC_BIND that
pins the process to one core, and the program that the command starts would inherit the pin.
"""
