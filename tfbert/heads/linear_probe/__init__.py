"""The linear probe: a head that is fitted to the vectors of a frozen encoder."""
