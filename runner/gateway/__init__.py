"""The model gateway: it passes an agent's calls on, and meters, limits and logs them."""
