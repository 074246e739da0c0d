"""One file for each detector, behind one interface."""
