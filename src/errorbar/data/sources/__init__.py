"""One kind of `Source` for each form in which users keep their examples."""
