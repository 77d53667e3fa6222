package config

// Registries holds the keys that say how registries are reached.
type Registries struct{}
