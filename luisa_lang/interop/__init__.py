"""Working with other libraries, languages and processes. These modules plug into the layers below."""
