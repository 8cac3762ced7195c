"""What is tested: the target interface, framework adapters, references and real libraries."""
