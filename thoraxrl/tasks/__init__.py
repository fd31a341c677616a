"""A recipe with its data: environments, validation and the network to start from. Nothing here needs Ray."""
