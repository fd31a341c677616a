"""Three small plug-ins for thoraxrl."""
