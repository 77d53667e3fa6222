package config

// Cache holds the keys that bound the cache.
type Cache struct{}
