"""The terms in which the table says how an operator carries a batch."""
