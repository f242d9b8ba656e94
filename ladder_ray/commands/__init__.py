"""A module for each command, named as the command is. The function of that name is the command's Python twin.

Every twin takes `config`, a YAML file of settings, and `settings`, which overrides it: `{"repair.method": "ensemble"}`.
What needs PyTorch is imported inside a function, after the checks that do not, so that a refusal is quick.
"""
