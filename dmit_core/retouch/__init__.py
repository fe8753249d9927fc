"""Networks that edit a face's own pixels, beside the generator: dye, expression and detail."""
