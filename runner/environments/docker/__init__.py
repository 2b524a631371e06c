"""What a trial on Docker has beyond plain Harbor's."""
