"""The plugins that ship with hloom. They use only its public modules."""
