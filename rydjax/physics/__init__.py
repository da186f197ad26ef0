"""What is simulated: lattices, noise, the Rydberg array, states and Pauli strings."""
