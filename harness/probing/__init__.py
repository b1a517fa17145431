"""What can be read from activations: probes, directions, controls and transfer."""
