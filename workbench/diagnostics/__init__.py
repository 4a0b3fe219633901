"""What is wrong with a mesh, its gradients or a training run, as plain data. Each folder is one tool."""
