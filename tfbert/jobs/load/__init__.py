"""What a Python caller loads: a whole model, its encoder or its tokenizer."""
