"""The rows of the operator table. Each file ends with its own, behind the rules that they name."""
