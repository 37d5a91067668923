"""The configs that ship with hloom, as YAML files."""
