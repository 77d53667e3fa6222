// Package saltbridge carries the Salt side into the binary. It is at the top
// because go:embed cannot look upwards.
package saltbridge

import "embed"

// SaltFiles holds the Salt modules and the formulas. A folder's pattern leaves
// out names that start with an underscore, and so Python's caches.
//
//go:embed states/_modules/*.py states/_states/*.py states/_states/kube_upgrade/*.py all:formulas
//go:embed states/_beacons/*.py states/_grains/*.py
//go:embed states/_runners states/_runners/*/__init__.py
var SaltFiles embed.FS
