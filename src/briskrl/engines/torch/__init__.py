"""The PyTorch engine: any network and any loss, on the CPU or on a GPU."""
