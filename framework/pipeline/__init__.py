"""Step in, batch out. A batch is a pure function of config, data, seed and step."""
