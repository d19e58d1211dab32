"""From columns to the arrays that a network takes. It is fitted once, and stored in the model."""
