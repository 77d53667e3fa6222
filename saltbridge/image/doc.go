// Package image holds what all code about container images shares: references,
// platforms, identities, selections, limits, the kinds of failure, and the
// Source interface. It reads nothing itself; start at package store.
package image
