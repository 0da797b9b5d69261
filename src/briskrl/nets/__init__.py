"""Networks, and the two engines that train them. Only the `torch_*` modules import torch."""
