"""Other hosts that run the engine. Each imports its library only when it is used."""
