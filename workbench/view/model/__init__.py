"""What a viewer shows, and how: structures with named quantities, and one frozen state. No widgets."""
