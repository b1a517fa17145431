"""A probe that can be deployed: trained against hard negatives, with a threshold for a stated false-alarm rate."""
