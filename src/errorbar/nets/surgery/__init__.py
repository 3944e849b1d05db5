"""Find the layers of any network, and cut, replace or constrain them."""
