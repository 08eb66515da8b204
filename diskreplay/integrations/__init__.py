"""One module a framework: `gymnasium`, `pettingzoo`, `sb3`, `torch` and `torchrl`. This package imports none."""
