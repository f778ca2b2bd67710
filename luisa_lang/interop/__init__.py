"""Working with other libraries, languages and processes."""
