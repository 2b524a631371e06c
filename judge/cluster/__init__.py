"""What a lab at a URL adds to the judge: leases on partitions, following, and dispatching."""
