"""Why a try failed, and whose fault that is. Runners retry by it, and the tables report by it."""
