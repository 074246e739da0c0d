"""The paper's variational inference."""
