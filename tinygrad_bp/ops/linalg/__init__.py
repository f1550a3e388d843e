"""Products and the functions of np.linalg."""
