"""Values, tensors, the backward walk and the transforms."""
