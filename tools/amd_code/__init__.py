"""Reads and profiles the AMD code of ckjit's instances. The command is tools/check_amd_code.py."""
