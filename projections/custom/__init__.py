"""Tables that users define, in a lab's `projections` folder or in an installed package."""
