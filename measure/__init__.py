"Scripts that write the records behind the guides' figures. They are not installed."
